// Joining a generation that another process has announced.
#include <algorithm>

#include "base/text.h"
#include "membership/admission.h"
#include "membership/timings.h"

namespace rollcall::detail {
namespace {

Error rank_conflict(const Member& first, const Member& second) {
  return join_conflict(concat("duplicate rank ", first.info.rank, ", claimed by both ", first.describe(),
                              " and ", second.describe(), "; give each process a rank of its own"),
                       second);
}

// One try at an announced generation, which may turn out to be stale. Each step ends in one of three ways: it
// joins the job, it throws, or it returns without having joined because the generation is stale.
//
// A failure is written as the outcome only for a rank 0 that answers. So one that appears while this worker
// waits can be believed, and one that was there before only if rank 0 still answers.
class Application {
 public:
  Application(Admission& admission, Member master) : admission_(admission), master_(std::move(master)) {}

  Procedure<> run() {
    co_await apply();
    if (self_.info.rank != 0 || !master_.is_elastic || has_read_outcome_) co_return;
    // An elastic job outlives its rank 0, which may have written the table as the last thing it did.
    const std::string stored =
        co_await store_.compare_set(keys_.outcome(), std::string(), Outcome().encode());
    if (Outcome::decode(stored).chunks != 0) co_await accept(stored, false);
  }

 private:
  using Presence = FailureDetector::Presence;

  Procedure<> apply() {
    const auto earlier = co_await store_.peek(keys_.outcome());
    const bool runs_without_master = master_.is_elastic && earlier && Outcome::decode(*earlier).chunks != 0;
    // A worker with another token must leave no trace in a job that it could never be part of.
    if (master_.token_tag != self_.token_tag && !runs_without_master) {
      const bool is_there = co_await master_answers();
      if (!is_there) co_return;
    }
    if (earlier) co_return co_await accept(*earlier, false);
    if (!is_founder_) co_return co_await await_founders();
    const std::optional<Error> disagreement = find_disagreement(master_, self_);
    if (disagreement) co_return co_await object(*disagreement);
    if (self_.info.rank == 0) co_return co_await object(rank_conflict(master_, self_));

    const effect::EnterGeneration entry{master_.generation, {self_.info.rank, 0}};
    scheduler_.emit(entry);
    const std::string claim = self_.encode();
    const std::string holder =
        co_await store_.compare_set(keys_.member(self_.info.rank), std::string(), claim);
    if (holder != claim) co_return co_await contest(Member::decode(holder));
    store_.recognise_by(keys_.member(self_.info.rank));
    std::optional<Error> failure;
    try {
      co_return co_await await_outcome();
    } catch (const Error& error) {
      if (!store_.failure() || !admission_.request.leader_hosts_store) throw;
      failure = error;
    }
    if (failure->code() != ErrorCode::unavailable) throw Error(*failure);
    const Presence presence = co_await admission_.detector.probe(
        target_, scheduler_.after(membership::kTimeToAnswerWithoutStore), false);
    throw presence == Presence::alive ? *failure : lost_while_joining(master_, failure->what());
  }

  // In an elastic job the holder of this rank may be a predecessor, which died before rank 0 could notice.
  Procedure<> contest(Member holder) {
    Presence presence = self_.is_elastic ? Presence::unknown : Presence::alive;
    const PingTarget target = target_of_member(holder, self_.info.rank, master_.generation);
    while (presence == Presence::unknown) {
      presence = co_await admission_.detector.probe(target, admission_.next_wake(), true);
      if (presence == Presence::unknown && admission_.is_overdue()) presence = Presence::alive;
      if (admission_.reminder.is_due()) {
        admission_.reminder.report(
            concat("for an answer from ", holder.describe(), ", which has claimed this rank"));
      }
    }
    if (presence == Presence::alive) co_return co_await object(rank_conflict(holder, self_));
    co_await propose(lost_while_joining(holder, "another process has come for its rank"));
  }

  // For a process that can only be added to the running job, and so has no say in how its founding ends.
  Procedure<> await_founders() {
    if (!master_.is_elastic) {
      const bool has_master = co_await master_answers();
      if (has_master) throw Error(*find_incompatibility(master_, self_));
      co_return;
    }
    const auto outcome = co_await store_.get(keys_.outcome(), admission_.next_wake());
    if (outcome) co_return co_await accept(*outcome, true);
    const std::string awaited = concat("for the ", master_.world_size, " workers that start the job");
    if (admission_.is_overdue()) {
      throw Error(ErrorCode::timeout,
                  concat("cannot join the job: waited ", admission_.job.settings.join_timeout, ' ', awaited));
    }
    if (admission_.reminder.is_due()) admission_.reminder.report(awaited);
  }

  // A follower that cannot tell only tries again. But a rank 0 would take the job's keys over, so it needs
  // proof.
  Procedure<bool> master_answers(bool may_be_running = true) {
    const bool needs_proof = self_.info.rank == 0 && may_be_running;
    for (;;) {
      const TimePoint wake =
          needs_proof ? admission_.next_wake() : scheduler_.after(membership::kTimeToAnswer);
      const Presence presence = co_await admission_.detector.probe(target_, wake, needs_proof);
      if (presence == Presence::other_token && (needs_proof || master_.token_tag != self_.token_tag)) {
        throw other_token_error(master_);
      }
      if (presence != Presence::unknown || !needs_proof) co_return presence == Presence::alive;
      const std::string doubt = concat(master_.describe(), ", which announced an earlier job in this store");
      if (admission_.is_overdue()) {
        throw Error(ErrorCode::timeout, concat("cannot join the job: cannot tell whether ", doubt,
                                               ", is still alive; end that job, or give this one a run_id"));
      }
      if (admission_.reminder.is_due()) admission_.reminder.report(concat("for an answer from ", doubt));
    }
  }

  Procedure<> await_outcome() {
    const std::vector<Loss>& gone = admission_.detector.gone();
    const Condition is_master_gone = [&] { return !gone.empty(); };
    // These few watch rank 0 for all.
    const bool is_near_master = self_.info.rank <= admission_.job.settings.fan_out;
    if (is_near_master) admission_.detector.watch_without_tree(target_, false);
    const StoreClient::Strings outcome_key{keys_.outcome()};
    for (TimePoint wake = admission_.next_wake();;) {
      // Not one get: if its time ran out just as the table came, a proxy would fetch a copy for this worker
      // alone.
      const bool is_there = co_await store_.wait(outcome_key, wake, is_master_gone);
      if (is_there) {
        const auto outcome =
            co_await store_.get(keys_.outcome(), scheduler_.after(membership::kFetchTimeout));
        if (outcome) co_return co_await accept(*outcome, true);
      }
      if (is_master_gone()) {
        const Error lost = lost_while_joining(master_, gone[0].reason);
        if (admission_.request.leader_hosts_store) throw Error(lost);
        co_return co_await propose(lost);
      }
      if (admission_.is_overdue()) {
        if (wake > admission_.request.deadline) co_return;
        const std::vector<int> missing = co_await store_.find_missing(member_keys());
        if (!missing.empty()) co_return co_await object(admission_.timeout_error(missing));
        wake = scheduler_.after(membership::kTimeForTable);
        continue;
      }
      const auto announced = co_await store_.peek(JobKeys::kMaster);
      if (!announced || Member::decode(*announced).generation != master_.generation) co_return;
      if (admission_.reminder.is_due()) co_await report_progress(is_near_master);
      wake = admission_.next_wake();
    }
  }

  Procedure<> report_progress(bool is_near_master) {
    std::vector<int> missing;
    if (is_near_master) {
      const bool has_master = co_await master_answers();
      if (!has_master) {
        missing.push_back(0);
      } else if (may_list_the_absent(self_.info.rank, self_.world_size)) {
        missing = co_await store_.find_missing(member_keys());
      }
    }
    admission_.report_missing(missing);
  }

  RankKeys member_keys() const {
    return {ranks_after_master(self_.world_size), [&](int rank) { return keys_.member(rank); }};
  }

  Procedure<> object(Error objection) {
    const bool has_master = co_await master_answers();
    if (has_master) co_await propose(objection);
  }

  Procedure<> propose(Error failure) {
    const std::string proposed = Outcome{.failure = std::move(failure)}.encode();
    const std::string stored = co_await store_.compare_set(keys_.outcome(), std::string(), proposed);
    co_await accept(stored, true);
  }

  Procedure<> accept(const std::string& bytes, bool is_fresh) {
    Outcome outcome = Outcome::decode(bytes);
    has_read_outcome_ = true;
    if (outcome.failure && is_founder_) co_return co_await accept_failure(*outcome.failure, is_fresh);
    if (outcome.chunks == 0) co_return;
    std::string& table = outcome.first_chunk;
    for (std::size_t index = 1; index < outcome.chunks; ++index) {
      const auto chunk = co_await store_.get(keys_.chunk(index), scheduler_.after(membership::kFetchTimeout));
      if (!chunk) co_return;
      table += *chunk;
    }
    if (table_holds(table, self_)) {
      store_.recognise_by(keys_.head());
      admission_.log.reset();
      admission_.job.install_table(master_, table);
      co_return admission_.start_running();
    }
    if (master_.is_elastic) co_return co_await join_running_job(admission_, master_, std::move(table));
    const bool has_master = co_await master_answers();
    if (!has_master) co_return;
    const auto holder = co_await store_.peek(keys_.member(self_.info.rank));
    throw join_conflict(
        concat(self_.describe(), " came after all ", master_.world_size, " workers had joined, ",
               (holder ? Member::decode(*holder) : master_).describe(),
               " among them; a second job on one store needs a run_id of its own, and a job takes latecomers "
               "only if it was started with the option `elastic` (ROLLCALL_ELASTIC=1)"),
        self_);
  }

  Procedure<> accept_failure(const Error& failure, bool is_fresh) {
    const std::string process = concat(self_.host_id, '/', self_.pid);
    const std::string told = keys_.done(self_.info.rank);
    if (!is_fresh) {
      // A process that has read this failure and tries again is looking for the next generation.
      const auto reader = co_await store_.peek(told);
      if (reader == process) co_return;
      const bool has_master = co_await master_answers(false);
      if (!has_master) co_return;
    }
    store_.stop_reconnecting();
    try {
      co_await store_.set(told, process);
    } catch (const Error& error) {
      scheduler_.log(LogLevel::debug, concat("could not acknowledge the failure of joining: ", error.what()));
    }
    throw Error(failure);
  }

  Admission& admission_;
  Scheduler& scheduler_ = admission_.scheduler;
  StoreClient& store_ = admission_.store;
  const Member& self_ = admission_.self();
  const Member master_;
  const JobKeys keys_{master_.generation};
  const PingTarget target_ = target_of_member(master_, 0, master_.generation);

  // Whether this process is meant to be one of those that start the job.
  const bool is_founder_ =
      self_.info.rank >= 0 && (self_.info.rank < master_.world_size || !self_.is_elastic ||
                               (!master_.is_elastic && self_.info.rank < self_.world_size));
  bool has_read_outcome_ = false;
};

}  // namespace

Procedure<> await_end_of_rival(Admission& admission, Member rival) {
  Application application(admission, std::move(rival));
  std::optional<Error> failure;
  try {
    co_await application.run();
  } catch (const Error& error) {
    failure = error;
  }
  if (admission.job.has_joined()) co_return;
  admission.detector.stop();
  admission.store.stop_reconnecting();
  if (!failure) co_return;
  // The rival tells the others of the conflict, but the store that holds it may be this process's.
  if (failure->code() == ErrorCode::join_conflict && admission.request.hosts_store) {
    co_await admission.scheduler.sleep(membership::kTimeForUncountedArrivals);
  }
  throw Error(*failure);
}

Procedure<> follow_announcement(Admission& admission) {
  using namespace membership;
  const std::vector<int> rank_zero{0};
  for (Duration pause = kFirstStalePause;; pause = std::min<Duration>(2 * pause, kLongestStalePause)) {
    const auto announced = co_await admission.store.get(JobKeys::kMaster, admission.next_wake());
    if (announced && !Member::decode(*announced).has_ended) {
      Application application(admission, Member::decode(*announced));
      co_await application.run();
      if (admission.job.has_joined()) co_return;
      admission.detector.stop();
      admission.store.stop_reconnecting();
    }
    if (admission.is_overdue()) throw admission.timeout_error(rank_zero);
    if (admission.reminder.is_due()) admission.report_missing(rank_zero);
    co_await admission.scheduler.sleep(pause);
  }
}

}  // namespace rollcall::detail
