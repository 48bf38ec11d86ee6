#include "rpc/calls/handlers.h"

#include "base/exit.h"
#include "base/text.h"
#include "rpc/calls/incoming_call.h"
#include "rpc/calls/registry.h"
#include "rpc/calls/timings.h"
#include "rpc/exec/pool.h"

namespace rollcall::detail {
void Handlers::serve(const FunctionName& name, std::shared_ptr<Handler> handler) {
  if (name.text.empty()) throw Error(ErrorCode::invalid_argument, "a function's name cannot be empty");
  const auto entry = std::make_shared<Entry>(Entry{std::string(name.text), std::move(handler)});
  const SpinMutexLock lock(mutex_);
  const bool registered = find_registration(name.hash) != nullptr;
  if (registered || !entries_.emplace(name.hash, entry).second) {
    throw Error(ErrorCode::invalid_argument,
                concat("cannot serve ", quote(name.text), ": a function of that name is already ",
                       registered ? "registered" : "served; unserve it first"));
  }
}

void Handlers::unserve(const FunctionName& name, WaitList* waits) {
  if (find_registration(name.hash) != nullptr) return;
  const Pool::Blocked blocked;
  BlockingWait wait({"handler", concat("in unserve() for the running calls of ", quote(name.text))}, waits);
  std::shared_ptr<Entry> entry;  // Destroyed after the lock is released, since that runs user code.
  SpinMutexLock lock(mutex_);
  const auto found = entries_.find(name.hash);
  if (found == entries_.end()) return;
  entry = found->second;
  if (const IncomingCall* const call = IncomingCall::current();
      call != nullptr && call->lease().entry == entry.get()) {
    throw Error(ErrorCode::invalid_argument,
                concat("unserve of ", quote(name.text), " from its own handler would wait for itself"));
  }
  entry->removed = true;
  wait.interruptibly_until(finished_, lock, [&] { return entry->running == 0; });
  last_found_ = {};
  std::erase_if(entries_, [&](const auto& listed) { return listed.second == entry; });
}

void Handlers::clear() {
  decltype(entries_) entries;
  const SpinMutexLock lock(mutex_);
  entries.swap(entries_);
  last_found_ = {};
}

Handlers::Entry* Handlers::find(std::uint64_t name_hash) {
  auto found = entries_.find(name_hash);
  if (found == entries_.end()) {
    const Registration* const registered = find_registration(name_hash);
    if (registered == nullptr) return nullptr;
    found = entries_.emplace(name_hash, std::make_shared<Entry>(Entry{registered->text, registered->handler}))
                .first;
  }
  return found->second.get();
}

Handlers::Lease Handlers::start(std::uint64_t name_hash, std::uint64_t argument_bytes) {
  const SpinMutexLock lock(mutex_);
  if (last_found_.first != name_hash || last_found_.second == nullptr)
    last_found_ = {name_hash, find(name_hash)};
  if (last_found_.second == nullptr || last_found_.second->removed) return {};
  Entry& entry = *last_found_.second;
  ++entry.running;
  const Pace pace = entry.last_timing <= kQuickHandler  ? Pace::quick
                    : entry.last_timing <= kSlowHandler ? Pace::medium
                                                        : Pace::slow;
  ++entry.calls;
  entry.argument_bytes += argument_bytes;
  const unsigned weight = entry.times_every_call ? 1 : is_sampled(entry.calls) ? kCallsPerTiming : 0;
  return {&entry, pace, entry.last_timing, weight, static_cast<std::uint64_t>(entry.unwanted_bytes)};
}

void Handlers::add_unwanted_bytes(const Lease& lease, std::int64_t bytes) {
  const SpinMutexLock lock(mutex_);
  lease.entry->unwanted_bytes += bytes;
}

void Handlers::finish(const Lease& lease, const Timing& timing, bool failed, std::uint64_t result_bytes) {
  const SpinMutexLock lock(mutex_);
  Entry& entry = *lease.entry;
  if (lease.weight != 0) {
    // A handler builds its function-local statics in its first run.
    if (entry.last_timing == Clock::duration::max()) stop_user_code_before_present_statics();
    entry.last_timing = timing.held_thread;
    entry.times_every_call = timing.until_result > kQuickHandler;
    entry.handler_times.add(timing.until_result, lease.weight);
    entry.queue_times.add(timing.queued, lease.weight);
  }
  if (failed) {
    ++entry.errors;
  } else {
    entry.result_bytes += result_bytes;
  }
  if (--entry.running == 0 && entry.removed) finished_.notify_all();
}

std::vector<FunctionStats> Handlers::stats() {
  std::vector<FunctionStats> all;
  const SpinMutexLock lock(mutex_);
  all.reserve(entries_.size());
  for (const auto& [hash, entry] : entries_) {
    FunctionStats::Times times = entry->handler_times.summary();
    all.push_back({entry->name, entry->calls, static_cast<std::uint64_t>(entry->running), entry->errors,
                   entry->argument_bytes, entry->result_bytes, times.p50, times.p99, 0,
                   entry->queue_times.summary(), std::move(times)});
  }
  return all;
}

std::map<std::string, std::shared_ptr<Handler>> Handlers::served() {
  std::map<std::string, std::shared_ptr<Handler>> all;
  const SpinMutexLock lock(mutex_);
  for (const auto& [hash, entry] : entries_) {
    if (!entry->removed && find_registration(hash) == nullptr) all.emplace(entry->name, entry->handler);
  }
  return all;
}

std::string Handlers::name_of(std::uint64_t name_hash) {
  if (const Registration* const registered = find_registration(name_hash)) return registered->text;
  const SpinMutexLock lock(mutex_);
  const auto found = entries_.find(name_hash);
  return found != entries_.end() ? found->second->name : "";
}

}  // namespace rollcall::detail
