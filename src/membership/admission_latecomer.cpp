// Joining an elastic job whose founders have all come.
#include <algorithm>

#include "base/text.h"
#include "membership/admission.h"
#include "membership/election.h"
#include "membership/timings.h"

namespace rollcall::detail {
namespace {

// How many workers a rank 0 pings to learn whether a job lives on. Its challenge stands for the others.
constexpr std::size_t kMostSampled = 64;

// The process reads the job's log, and pings the leader with its application until the log lists it.
class LateEntry {
 public:
  LateEntry(Admission& admission, const Member& announcement)
      : admission_(admission), master_(announcement) {}

  Procedure<> run(const std::string& table) {
    detector_.stop();
    job_.observe(master_, table);
    log_.reset();
    admission_.store.recognise_by(JobKeys::kMaster);
    if (!objection_) {
      scheduler_.emit(effect::EnterGeneration{master_.generation, kApplicant});
      detector_.set_applicant(self_);
    }
    for (TimePoint next_read{};;) {
      if (scheduler_.now() >= next_read) {
        co_await log_.read();
        // A leader that answers may have been deposed, which only the store can tell.
        next_read = scheduler_.after(membership::ping_interval(timeout_));
      }
      if (log_.is_gone() || job_.view().phase == View::Phase::ended) co_return;
      if (own_rank() >= 0) co_return co_await enter();
      const std::uint64_t known = job_.log().index();
      const bool has_leader = co_await ask_leader();
      if (own_rank() >= 0) co_return co_await enter();
      if (!has_leader && self_.info.rank == 0) co_await supersede_if_dead();
      if (log_.is_gone()) co_return;
      if (admission_.is_overdue()) {
        throw Error(ErrorCode::timeout, concat("cannot join the job: waited ", job_.settings.join_timeout,
                                               ' ', describe_wait(has_leader)));
      }
      if (admission_.reminder.is_due()) admission_.reminder.report(describe_wait(has_leader));
      // The leader passes over an applicant that is far behind, so one that has just caught up asks at once.
      if (has_leader && job_.log().index() != known) continue;
      co_await scheduler_.sleep(membership::pause_after(scheduler_.now() - start_));
      if (!has_leader) next_read = scheduler_.now();
    }
  }

 private:
  using Presence = FailureDetector::Presence;

  // The rank that the log gives this process, or -1.
  int own_rank() const { return objection_ ? -1 : job_.view().rank_of_nonce(self_.nonce); }

  // Returns whether the leader answered.
  Procedure<bool> ask_leader() {
    const int rank = job_.view().leader;
    const PingTarget leader = job_.target_of(rank);
    detector_.watch_without_tree(leader, true);
    const Duration patience =
        std::min<Duration>(membership::kTimeToAnswer, membership::ping_interval(timeout_));
    const Presence presence = co_await detector_.probe(leader, scheduler_.after(patience), false);
    if (own_rank() >= 0) co_return true;
    if (!detector_.refusal().empty()) throw join_conflict(detector_.refusal(), self_);
    throw_if_unwelcome(rank);
    co_return presence == Presence::alive;
  }

  // What would keep this process out counts only once a worker has shown that the job is not a dead one.
  void throw_if_unwelcome(int rank) const {
    const Monitor& evidence = *detector_.evidence_on(rank);
    if (evidence.last_failure() == PingFailure::other_token && master_.token_tag != self_.token_tag) {
      throw other_token_error(master_);
    }
    if (!evidence.is_heard(detector_.heartbeats().now())) return;
    if (objection_) throw Error(*objection_);
    if (job_.view().phase == View::Phase::draining) {
      throw join_conflict("it is ending, as all its workers have entered shutdown()", self_);
    }
  }

  // Rank 0 starts a new generation once no worker of this one is left. A process that reaches none of them
  // may be the one that is cut off, so it also challenges them, for as long as they would need to choose a
  // new leader.
  Procedure<> supersede_if_dead() {
    const std::vector<int> living = job_.view().living_ranks();
    const Heartbeats::Time now = detector_.heartbeats().now();
    bool are_suspect = true;
    bool are_gone = true;
    bool are_refusing = true;
    for (std::size_t i = 0; i < living.size(); i += living.size() / kMostSampled + 1) {
      detector_.watch_without_tree(job_.target_of(living[i]), true);
      throw_if_unwelcome(living[i]);
      const Monitor& evidence = *detector_.evidence_on(living[i]);
      are_suspect = are_suspect && evidence.is_suspect(now);
      are_gone = are_gone && evidence.is_gone(now);
      are_refusing = are_refusing && evidence.is_refusing();
    }
    if (!are_suspect) co_return;
    const Duration time_to_elect = are_refusing ? membership::time_to_answer_challenge(timeout_) : timeout_;
    if (!are_gone || challenge_.age() < 2 * time_to_elect) co_return co_await challenge_.renew();
    LogHead last = log_.head();
    last.is_superseded = true;
    co_await log_.swap(std::move(last));
  }

  Procedure<> enter() {
    job_.enter(own_rank());
    admission_.start_running();
    // Any worker may be asked to call this one as soon as init_rpc has returned.
    co_await detector_.await_own_arrival_spread();
  }

  std::string describe_wait(bool has_leader) const {
    const Roster& roster = job_.roster();
    const int place = self_.info.rank >= 0 ? self_.info.rank : roster.rank_of(self_.info.name);
    if (!has_leader)
      return concat("for an answer from the job's leader, ", roster.describe(job_.view().leader));
    if (!job_.view().is_alive(place)) return "for the job's leader to admit this worker";
    return concat("for the job to find out whether ", roster.describe(place),
                  ", whose place this is, is gone");
  }

  Admission& admission_;
  Scheduler& scheduler_ = admission_.scheduler;
  JobState& job_ = admission_.job;
  StoredLog& log_ = admission_.log;
  FailureDetector& detector_ = admission_.detector;
  const Member& self_ = admission_.self();
  const Member& master_;
  const Duration timeout_ = job_.settings.peer_timeout;
  const std::optional<Error> objection_ = find_incompatibility(master_, self_);
  const TimePoint start_ = scheduler_.now();
  Challenge challenge_{log_, detector_.heartbeats()};
};

}  // namespace

Procedure<> join_running_job(Admission& admission, Member announcement, std::string table) {
  LateEntry entry(admission, announcement);
  co_await entry.run(table);
}

}  // namespace rollcall::detail
