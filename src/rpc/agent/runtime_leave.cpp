// Agent::leave(): how a worker goes while its job goes on, without losing work.
#include <thread>

#include "base/log.h"
#include "rpc/agent/runtime.h"
#include "rpc/agent/timings.h"
#include "rpc/collectives/mailbox.h"
#include "rpc/collectives/regrouper.h"

namespace rollcall::detail {
namespace {

// Pauses between the looks at something that sends no event.
class Polling {
 public:
  void pause(BlockingWait& wait) {
    std::this_thread::sleep_for(pause_);
    pause_ = std::min<Clock::duration>(2 * pause_, kLongestLeavePause);
    wait.log_if_due();
  }

 private:
  Clock::duration pause_ = kFirstLeavePause;
};

}  // namespace

void Runtime::check_may_withdraw() const {
  if (!first_view_->is_elastic) {
    throw Error(ErrorCode::invalid_argument,
                "leave() needs an elastic job: set `elastic` (ROLLCALL_ELASTIC=1) on every worker, or call "
                "shutdown() instead");
  }
  if (store_.hosts_store) {
    throw Error(
        ErrorCode::invalid_argument,
        "this worker cannot leave(), as it hosts the job's store; call shutdown() instead, or give the "
        "job a store that runs elsewhere");
  }
}

void Runtime::withdraw() {
  reporter_.enter(WorkerState::shutting_down);
  pool_->thaw();
  try {
    dispatcher_->enter(Dispatcher::Stage::withdrawing);
    refuse_new_work();
    for (const std::shared_ptr<OpenStream>& stream : pool_->streams().list()) stream->stop_producing();
    mailbox_->enter_leave();
    regrouper_->enter_shutdown();
    finish_own_work();
    await_delivery();
    // Calls that were held back until their callers had read earlier replies may have added work.
    finish_own_work();
    request_in_turn(event::Requested::withdraw);
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

void Runtime::finish_own_work() {
  BlockingWait wait({"leave", "in leave() for its own calls, handlers and continuations"}, &pool_->waits());
  pool_->poller().flush_delayed();
  const std::stop_token job_is_over = store_is_useless_.get_token();
  std::vector<std::shared_ptr<IncomingCall>> stuck;
  TimePoint give_up_at = kNever;
  while (!pool_->activity().wait_until_idle(Clock::now() + kLongestLeavePause, job_is_over)) {
    if (job_is_over.stop_requested()) return;
    wait.log_if_due();
    // A server may hold each push until all have come, and the others are now refused. So results are given
    // up if a call has been refused, nothing else is left, and none of them completes.
    std::vector<std::shared_ptr<IncomingCall>> pending = dispatcher_->awaited_results();
    if (!dispatcher_->has_refused() || pending.size() < pool_->activity().unfinished()) pending.clear();
    if (pending != stuck) give_up_at = deadline_after(patience());
    stuck = std::move(pending);
    if (stuck.empty() || Clock::now() < give_up_at) continue;
    log_warn("leave() gave up after ", patience(), " on ", stuck.size(),
             " pending results, which may depend on calls that it has refused; among them one of ",
             quote(dispatcher_->handlers().name_of(stuck.front()->header().function)));
    for (const std::shared_ptr<IncomingCall>& call : std::exchange(stuck, {})) call->give_up_to_leave();
  }
}

Duration Runtime::patience() const {
  return has_limit(config_.peer_timeout) ? config_.peer_timeout : Duration(kLeavePatience);
}

void Runtime::await_readers_of_streams(BlockingWait& wait, TimePoint limit) {
  wait.update({"leave", "in leave() for others to read the rest of its streams"});
  Polling polling;
  for (const std::shared_ptr<Session>& session : dispatcher_->sessions()) {
    while (pool_->streams().any_on(session.get()) && Clock::now() < limit && !view()->is_over())
      polling.pause(wait);
  }
  pool_->streams().close_all();
}

// A caller fails its open calls as soon as it hears that this worker has left, and a reply may still be on
// its way then. So each caller is first asked to close its connection, which it does once it has every reply.
void Runtime::await_delivery() {
  BlockingWait wait({"leave", "in leave() for others to take its part of a collective"}, &pool_->waits());
  // A member that has given a collective up never takes its part, so this wait has a limit.
  const TimePoint limit = deadline_after(patience());
  for (Polling polling; mailbox_->has_offers() && Clock::now() < limit && !view()->is_over();)
    polling.pause(wait);
  await_readers_of_streams(wait, limit);

  std::vector<std::shared_ptr<Session>> open = dispatcher_->sessions();
  for (Polling polling; !view()->is_over(); polling.pause(wait)) {
    std::erase_if(open, [this](const std::shared_ptr<Session>& session) {
      return session->caller().rank < 0 || session->caller().rank == self().rank || session->is_closed();
    });
    if (open.empty()) return;
    for (const std::shared_ptr<Session>& session : open) session->ask_to_close_if_idle();
    const WorkerInfo& caller = open.front()->caller();
    wait.update({"leave",
                 concat("in leave() for ", describe_worker(caller.name, caller.rank), " to read its replies"),
                 caller.rank});
  }
}

}  // namespace rollcall::detail
