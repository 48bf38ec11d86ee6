#include "membership/machine.h"

#include <algorithm>

#include "base/text.h"
#include "membership/admission.h"
#include "membership/applications.h"
#include "membership/timings.h"

namespace rollcall::detail {

Machine::Machine(MembershipSettings settings)
    : job_(std::move(settings), scheduler_),
      detector_(scheduler_, job_,
                [this](int rank, std::string reason) { leadership_.declare_lost(rank, std::move(reason)); }) {
}

std::vector<Effect> Machine::step(const Event& event, TimePoint now) {
  scheduler_.set_time(now);
  detector_.heartbeats().advance_clock();
  handle(event);
  while (detector_.advance() || scheduler_.resume_one()) {
  }
  // A timer that fires early costs only an idle step, so it is never moved to a later time.
  const TimePoint wake = std::min(scheduler_.next_deadline(), detector_.heartbeats().plan_next_review());
  if (timer_ < now) timer_ = kNever;  // In case the driver has failed to set it.
  if (wake < timer_) scheduler_.emit(effect::SetTimer{timer_ = wake});
  return scheduler_.take_effects();
}

void Machine::handle(const Event& event) {
  std::visit(
      [&]<class Kind>(const Kind& what) {
        if constexpr (std::is_same_v<Kind, event::JoinRequested>) {
          scheduler_.spawn(serve(join(what)), true);
        } else if constexpr (std::is_same_v<Kind, event::Requested>) {
          scheduler_.spawn(serve(run(what)), true);
        } else if constexpr (std::is_same_v<Kind, event::Abandoned>) {
          job_.is_abandoned = true;
        } else if constexpr (std::is_same_v<Kind, event::TimerFired>) {
          timer_ = kNever;
        } else if constexpr (std::is_same_v<Kind, event::StoreAnswered> ||
                             std::is_same_v<Kind, event::ActivityCounted>) {
          scheduler_.take_answer(what.id, event);
        } else if constexpr (std::is_same_v<Kind, event::PingReceived>) {
          answer(what);
        } else {
          detector_.handle(what);
        }
      },
      event);
}

void Machine::answer(const event::PingReceived& received) {
  const auto& [id, sender, ping] = received;
  PingAnswer reply = detector_.answer(sender, ping);
  if (ping.applicant) {
    reply.refusal = consider_applicant(*ping.applicant, ping.log_index, job_, detector_, leadership_);
  } else if (ping.is_leaving && leadership_.leads() && job_.is_current(sender)) {
    leadership_.declare_left(sender.rank);
  }
  scheduler_.emit(effect::AnswerPing{id, std::move(reply)});
}

Procedure<> Machine::serve(Procedure<> request) {
  effect::RequestEnded ended;
  try {
    co_await request;
  } catch (const std::exception& error) {
    ended.failure = as_store_failure(error);
  }
  if (!job_.has_joined()) detector_.stop();
  scheduler_.emit(std::move(ended));
}

Procedure<> Machine::join(event::JoinRequested request) {
  store_.reset();
  job_.leader_hosts_store = request.leader_hosts_store;
  Admission admission{scheduler_, job_, store_, log_, detector_, [this] { start_running(); }, request};
  for (;;) {
    try {
      if (job_.own_rank() != 0) co_return co_await follow_announcement(admission);
      const std::uint64_t number = job_.settings.self.nonce + tries_to_join_++;
      co_return co_await create_job(admission,
                                    to_hex({reinterpret_cast<const char*>(&number), sizeof number}));
    } catch (const Error& error) {
      // The founders of an elastic job wait for a successor, as they would a moment later.
      if (error.code() != ErrorCode::worker_lost || !job_.settings.self.is_elastic || admission.is_overdue())
        throw;
      scheduler_.log(LogLevel::warn, concat(error.what(), "; starting to join again"));
    }
    detector_.stop();
    store_.stop_reconnecting();
    co_await scheduler_.sleep(membership::kPauseBeforeJoiningAgain);
  }
}

void Machine::start_running() {
  detector_.start();
  if (job_.can_elect()) {
    // Not the head, whose absence must not look like another store but depose this worker.
    store_.recognise_by(JobKeys::kMaster);
    scheduler_.spawn(election_.run());
  } else if (job_.is_leader()) {
    scheduler_.spawn(leadership_.hold_office());
  }
}

Procedure<> Machine::run(event::Requested request) {
  if (request == event::Requested::leave) co_return co_await departure_.leave();
  std::optional<Error> failure;
  try {
    if (request == event::Requested::barrier) co_await rounds_.pass_barrier();
    if (request == event::Requested::enter_shutdown) co_await departure_.enter_shutdown();
    if (request == event::Requested::drain) co_await departure_.drain();
    if (request == event::Requested::withdraw) co_await departure_.withdraw();
    co_return;
  } catch (const Error& error) {
    failure = error;
  }
  co_await throw_first_cause(*failure);
}

// A store that fails, or a wait that is cancelled, may only be the effect of a loss.
Procedure<> Machine::throw_first_cause(Error failure) {
  const bool store_failed = failure.code() == ErrorCode::unavailable && failure.worker().empty();
  if (store_failed && job_.leader_hosts_store) co_await detector_.check_leader();
  // The application may well exit over this failure, and must not be taken for the cause.
  if (!job_.is_abandoned) co_await detector_.spread_log();
  const Loss* const leader = job_.view().find_loss(job_.view().leader);
  if (leader != nullptr && leader->store_failed) throw Error(ErrorCode::unavailable, leader->reason);
  const bool was_cancelled = failure.code() == ErrorCode::cancelled;
  if (was_cancelled || (store_failed && job_.leader_hosts_store)) job_.throw_if_lost();
  if (was_cancelled) throw Error(ErrorCode::not_initialized, "this worker has left the job");
  throw Error(failure);
}

}  // namespace rollcall::detail
