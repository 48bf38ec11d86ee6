#include "rpc/calls/dispatcher.h"

#include <algorithm>

#include "rpc/calls/recycling.h"

namespace rollcall::detail {

Session::Session(Dispatcher& dispatcher, WorkerInfo caller, std::shared_ptr<ReplySink> sink)
    : dispatcher_(dispatcher), caller_(std::move(caller)), sink_(std::move(sink)) {}

void Session::receive(const CallHeader& header, Payload&& arguments) {
  received_.push_back(make_recycled<IncomingCall>(shared_from_this(), header, std::move(arguments)));
}

void Session::cancel_received(std::uint64_t id) {
  for (const std::shared_ptr<Task>& task : received_) {
    auto& call = static_cast<IncomingCall&>(*task);
    if (call.header().id == id) return call.cancel();
  }
  cancel(id);
}

void Session::dispatch() {
  if (received_.empty()) return;
  bool open = false;
  const TimePoint now = coarse_now();
  {
    const std::lock_guard lock(mutex_);
    open = sink_ != nullptr;
    for (std::size_t i = 0; open && i < received_.size(); ++i) {
      auto* const call = static_cast<IncomingCall*>(received_[i].get());
      call->arrived = now;
      open_calls_.add(call->header().id, call);
    }
  }
  unstarted_.fetch_add(received_.size(), std::memory_order_relaxed);
  if (open && !dispatcher_.pool().post(received_)) {
    const std::lock_guard lock(mutex_);
    open_calls_ = {};
  }
  received_.clear();
}

void Session::cancel(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (IncomingCall* const call = open_calls_.find(id)) call->cancel();
}

void Session::cancel_all() {
  const std::lock_guard lock(mutex_);
  open_calls_.for_each([](IncomingCall* call) { call->cancel(); });
}

void Session::close() {
  std::shared_ptr<ReplySink> sink;
  {
    const std::lock_guard lock(mutex_);
    sink.swap(sink_);
  }
  cancel_all();
  if (sink) sink->disconnect();
}

std::shared_ptr<ReplySink> Session::forget(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  open_calls_.take(id);
  return sink_;
}

void Session::answer(std::uint64_t id, Reply&& reply) {
  const std::shared_ptr<ReplySink> sink = forget(id);
  const bool more_follow = unstarted_.load(std::memory_order_relaxed) > 0;
  if (sink) sink->send_reply(id, std::move(reply), more_follow ? Urgency::reply_follows : Urgency::now);
}

void Session::list_oldest(std::vector<CallInFlight>& oldest) {
  std::unique_lock lock(mutex_);
  std::vector<const IncomingCall*> open;
  open.reserve(open_calls_.size());
  open_calls_.for_each([&](const IncomingCall* call) { open.push_back(call); });
  keep_oldest(open, [](const IncomingCall* call) { return std::pair(call->arrived, call->header().id); });
  const TimePoint now = coarse_now();
  std::vector<std::pair<std::uint64_t, CallInFlight>> unnamed;
  for (const IncomingCall* const call : open) {
    const auto stage = call->has_started() ? CallInFlight::Stage::running : CallInFlight::Stage::queued;
    unnamed.emplace_back(call->header().function, CallInFlight{"", caller_.rank, stage, now - call->arrived});
  }
  lock.unlock();
  for (auto& [function, call] : unnamed) {
    call.function = dispatcher_.handlers().name_of(function);
    oldest.push_back(std::move(call));
  }
}

Dispatcher::Dispatcher(std::shared_ptr<Pool> pool, std::shared_ptr<Handlers> handlers,
                       std::uint64_t max_call_bytes)
    : pool_(std::move(pool)), handlers_(std::move(handlers)), max_call_bytes_(max_call_bytes) {}

void Dispatcher::add_session(const std::shared_ptr<Session>& session) {
  std::unique_lock lock(mutex_);
  std::erase_if(sessions_, [](const std::weak_ptr<Session>& entry) { return entry.expired(); });
  sessions_.push_back(session);
  const bool unwanted = stopped_ || std::ranges::count(lost_callers_, session->caller().rank) != 0;
  lock.unlock();
  if (unwanted) session->close();
  // Its first calls may have started already, unseen by enter().
  if (stage_ == Stage::leaving) session->cancel_all();
}

std::vector<std::shared_ptr<Session>> Dispatcher::sessions() {
  std::vector<std::shared_ptr<Session>> alive;
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Session>& entry : sessions_) {
    if (auto session = entry.lock()) alive.push_back(std::move(session));
  }
  return alive;
}

void Dispatcher::enter(Stage stage) {
  stage_ = stage;
  if (stage != Stage::leaving) return;
  for (const auto& session : sessions()) session->cancel_all();
}

void Dispatcher::forget_caller(int rank) {
  {
    const std::lock_guard lock(mutex_);
    lost_callers_.push_back(rank);
    for (auto& [call, deferred] : deferred_) {
      if (call->session().caller().rank == rank && std::exchange(deferred.counts_as_activity, false)) {
        pool_->activity().end();
      }
    }
  }
  for (const auto& session : sessions()) {
    if (session->caller().rank == rank) session->close();
  }
}

void Dispatcher::stop() {
  decltype(deferred_) deferred;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    deferred.swap(deferred_);
  }
  for (const auto& [call, entry] : deferred) entry.call->abandon();
  for (const auto& session : sessions()) session->close();
}

void Dispatcher::add_deferred(const std::shared_ptr<IncomingCall>& call) {
  std::unique_lock lock(mutex_);
  if (stopped_) {
    lock.unlock();
    return call->abandon();
  }
  const bool counts = std::ranges::count(lost_callers_, call->session().caller().rank) == 0;
  if (counts) pool_->activity().begin();
  deferred_.emplace(call.get(), Deferred{call, counts});
}

void Dispatcher::finish_deferred(IncomingCall& call) {
  std::unique_lock lock(mutex_);
  const auto taken = deferred_.extract(&call);
  lock.unlock();
  if (!taken) return;
  call.finish_deferred();
  if (taken.mapped().counts_as_activity) pool_->activity().end();
}

}  // namespace rollcall::detail
