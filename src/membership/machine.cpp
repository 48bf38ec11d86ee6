#include "membership/machine.h"

#include <algorithm>

#include "base/text.h"
#include "membership/admission.h"

namespace rollcall::detail {

Machine::Machine(MembershipSettings settings)
    : job_(std::move(settings), scheduler_),
      detector_(scheduler_, job_,
                [this](int rank, std::string reason) { leadership_.declare_lost(rank, std::move(reason)); }),
      leadership_(scheduler_, job_, store_, [this] {
        detector_.note_deposed();
        job_.give_up_on(job_.own_rank(), kDeposedReason);
      }) {}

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
          scheduler_.spawn(serve(rounds_.run(what)), true);
        } else if constexpr (std::is_same_v<Kind, event::Abandoned>) {
          job_.is_abandoned = true;
        } else if constexpr (std::is_same_v<Kind, event::TimerFired>) {
          timer_ = kNever;
        } else if constexpr (std::is_same_v<Kind, event::StoreAnswered> ||
                             std::is_same_v<Kind, event::ActivityCounted>) {
          scheduler_.take_answer(what.id, event);
        } else {
          detector_.handle(what);
        }
      },
      event);
}

Procedure<> Machine::serve(Procedure<> request) {
  effect::RequestEnded ended;
  try {
    co_await request;
  } catch (const Error& error) {
    ended.failure = error;
  } catch (const std::exception& error) {
    ended.failure.emplace(ErrorCode::unavailable, error.what());
  }
  if (!job_.has_joined()) detector_.stop();
  scheduler_.emit(std::move(ended));
}

Procedure<> Machine::join(event::JoinRequested request) {
  store_.reset();
  job_.leader_hosts_store = request.leader_hosts_store;
  Admission admission{scheduler_, job_, store_, detector_, leadership_, request};
  if (job_.own_rank() != 0) co_return co_await follow_announcement(admission);
  const std::uint64_t number = job_.settings.self.nonce + tries_to_join_++;
  const std::string generation = to_hex({reinterpret_cast<const char*>(&number), sizeof number});
  co_await create_job(admission, generation);
}

}  // namespace rollcall::detail
