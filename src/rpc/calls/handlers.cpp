#include "rpc/calls/handlers.h"

#include "base/text.h"
#include "rpc/calls/incoming_call.h"
#include "rpc/calls/registry.h"
#include "rpc/threads/pool.h"

namespace rollcall::detail {
namespace {

constexpr std::chrono::microseconds kQuickHandler{5};
constexpr std::chrono::microseconds kSlowHandler{100};
constexpr std::uint64_t kCallsPerTiming = 16;

}  // namespace

void Handlers::serve(const FunctionName& name, std::shared_ptr<Handler> handler) {
  if (name.text.empty()) throw Error(ErrorCode::invalid_argument, "a function's name cannot be empty");
  const auto entry = std::make_shared<Entry>(Entry{std::string(name.text), std::move(handler)});
  const std::lock_guard lock(mutex_);
  const bool registered = find_registration(name.hash) != nullptr;
  if (registered || !entries_.emplace(name.hash, entry).second) {
    throw Error(ErrorCode::invalid_argument,
                concat("cannot serve ", quote(name.text), ": a function of that name is already ",
                       registered ? "registered" : "served; unserve it first"));
  }
}

void Handlers::unserve(const FunctionName& name) {
  if (find_registration(name.hash) != nullptr) return;
  const Pool::Blocked blocked;
  std::shared_ptr<Entry> entry;  // Destroyed after the lock is released, since that runs user code.
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(name.hash);
  if (found == entries_.end()) return;
  entry = found->second;
  if (const IncomingCall* const call = IncomingCall::current();
      call != nullptr && call->entry() == entry.get()) {
    throw Error(ErrorCode::invalid_argument,
                concat("unserve of ", quote(name.text), " from its own handler would wait for itself"));
  }
  entry->removed = true;
  finished_.wait(lock, [&] { return entry->running == 0; });
  std::erase_if(entries_, [&](const auto& listed) { return listed.second == entry; });
}

void Handlers::clear() {
  decltype(entries_) entries;
  const std::lock_guard lock(mutex_);
  entries.swap(entries_);
}

Handlers::Lease Handlers::start(std::uint64_t name_hash) {
  const std::lock_guard lock(mutex_);
  auto found = entries_.find(name_hash);
  if (found == entries_.end()) {
    const Registration* const registered = find_registration(name_hash);
    if (registered == nullptr) return {};
    found = entries_.emplace(name_hash, std::make_shared<Entry>(Entry{registered->text, registered->handler}))
                .first;
  }
  Entry& entry = *found->second;
  if (entry.removed) return {};
  ++entry.running;
  const Pace pace = entry.last_timing <= kQuickHandler  ? Pace::quick
                    : entry.last_timing <= kSlowHandler ? Pace::medium
                                                        : Pace::slow;
  return {&entry, pace, ++entry.calls % kCallsPerTiming == 0 || pace != Pace::quick};
}

void Handlers::finish(const Lease& lease, Clock::duration ran_for) {
  const std::lock_guard lock(mutex_);
  Entry& entry = *lease.entry;
  if (lease.timed) entry.last_timing = ran_for;
  if (--entry.running == 0 && entry.removed) finished_.notify_all();
}

}  // namespace rollcall::detail
