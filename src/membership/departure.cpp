#include "membership/departure.h"

#include <algorithm>

#include "base/text.h"
#include "membership/announcement.h"
#include "membership/timings.h"

namespace rollcall::detail {

Departure::Departure(Scheduler& scheduler, JobState& job, StoreClient& store, StoredLog& log,
                     FailureDetector& detector, Leadership& leadership, Rounds& rounds)
    : scheduler_(scheduler),
      job_(job),
      store_(store),
      log_(log),
      detector_(detector),
      leadership_(leadership),
      rounds_(rounds) {}

// For the waits that no request to the store would end.
void Departure::throw_if_stuck() const {
  job_.throw_if_over();
  if (store_.failure()) throw Error(*store_.failure());
}

std::vector<int> Departure::living_followers() const {
  std::vector<int> ranks = job_.view().living_ranks();
  std::erase(ranks, job_.view().leader);
  return ranks;
}

std::vector<Loss> Departure::lost_founders() const {
  std::vector<Loss> losses = job_.view().losses;
  std::erase_if(losses,
                [this](const Loss& loss) { return loss.has_left || loss.rank >= job_.view().founders; });
  return losses;
}

// The founders of an elastic job go through the rounds too, so that one who is in a barrier learns that it
// cannot open.
Procedure<> Departure::enter_shutdown() {
  for (bool has_round = !job_.view().joined_late(job_.own_rank()); has_round;) {
    const auto release = co_await rounds_.run(Rounds::Purpose::entering_shutdown, Arrival());
    has_round = release && release->step != Release::Step::drain;
  }
  if (job_.view().is_elastic) co_await await_draining();
}

// Who must be waited for changes as workers come and go, so each says once that it is ready, and whoever
// leads decides.
Procedure<> Departure::await_draining() {
  co_await store_.set(job_.keys().in_shutdown(job_.process_of(job_.own_rank())), std::string());
  const Condition has_begun = [this] { return job_.view().phase != View::Phase::running; };
  for (Reminder reminder(scheduler_, job_.settings.first_warning); !has_begun();) {
    throw_if_stuck();
    if (leadership_.leads()) {
      co_await begin_draining_when_ready(reminder);
      continue;
    }
    co_await scheduler_.until(
        [&] { return has_begun() || leadership_.leads() || job_.is_over() || store_.failure(); },
        reminder.due());
    if (reminder.is_due()) {
      reminder.report(concat("in shutdown() for the workers that rank ", job_.view().leader, "'s log names"));
    }
  }
}

// Returns early whenever there is news.
Procedure<> Departure::begin_draining_when_ready(Reminder& reminder) {
  const Condition has_news = [this, epoch = job_.view().epoch] {
    return job_.view().epoch != epoch || !leadership_.leads() || store_.failure();
  };
  const RankKeys awaited(living_followers(), [this, keys = job_.keys()](int rank) {
    return keys.in_shutdown(job_.process_of(rank));
  });
  const bool have_entered = co_await store_.wait(awaited.keys(), rounds_.next_wake(reminder), has_news);
  if (has_news()) co_return;
  if (!have_entered) {
    co_await log_.confirm();
    if (!reminder.is_due()) co_return;
    const std::vector<int> absent = co_await store_.find_missing(awaited);
    co_return reminder.report(concat("in shutdown() for ", rounds_.describe_ranks(absent)));
  }

  std::vector<int> empty;
  TimePoint give_up_at = scheduler_.now();
  for (const Loss& loss : lost_founders()) {
    if (!has_limit(job_.settings.rejoin_timeout)) break;
    const TimePoint end = deadline_after(job_.settings.rejoin_timeout, job_.empty_since(loss.rank));
    if (end > scheduler_.now()) empty.push_back(loss.rank);
    give_up_at = std::max(give_up_at, end);
  }
  if (!empty.empty()) {
    co_await scheduler_.until(has_news, std::min(give_up_at, reminder.due()));
    if (!reminder.is_due()) co_return;
    std::ranges::sort(empty);
    co_return reminder.report(concat("in shutdown() for a replacement of ", rounds_.describe_ranks(empty),
                                     " (ROLLCALL_REJOIN_TIMEOUT limits this wait)"));
  }
  // Otherwise a latecomer may just be getting in.
  if (leadership_.is_settled()) leadership_.append({.kind = LogEntry::Kind::draining});
  co_await scheduler_.until([&] { return has_news() || leadership_.is_settled(); });
}

Procedure<> Departure::drain() {
  std::optional<Reminder> for_abandoned;
  while (job_.view().phase != View::Phase::ended) {
    const Arrival own = co_await await_idleness();
    if (own.unwanted == 0) {
      for_abandoned.reset();
    } else {
      if (!for_abandoned) for_abandoned.emplace(scheduler_, job_.settings.first_warning);
      if (for_abandoned->is_due()) {
        for_abandoned->report(
            concat("in shutdown() for the results of ", own.unwanted, " calls that nobody wants any more"));
      }
      co_await scheduler_.sleep(membership::kDrainPause);
    }
    const auto release = co_await rounds_.run(Rounds::Purpose::draining, own);
    if (release && release->step == Release::Step::depart) break;
  }
  co_await depart();
  job_.throw_if_lost();
  if (const std::vector<Loss> lost = lost_founders(); !lost.empty()) throw job_.view().lost_error(lost);
}

Procedure<Arrival> Departure::await_idleness() {
  for (Reminder reminder(scheduler_, job_.settings.first_warning);;) {
    job_.throw_if_over();
    const std::uint64_t id = scheduler_.new_id();
    scheduler_.emit(effect::AwaitIdleness{id, scheduler_.time_until(reminder.due())});
    const auto answer = co_await scheduler_.await_answer(id, [this] { return job_.is_over(); });
    if (!answer) continue;
    const auto& count = std::get<event::ActivityCounted>(*answer);
    if (count.unfinished == 0) co_return Arrival{.activity = count.finished, .unwanted = count.abandoned};
    if (!reminder.is_due()) continue;
    reminder.report(
        concat("in shutdown() for ", count.unfinished, " of its own calls, handlers and continuations"));
  }
}

// The job is complete, so no failure here is the application's concern.
Procedure<> Departure::depart() {
  has_departed_ = true;
  const bool is_elastic = job_.view().is_elastic;
  if (is_elastic) co_await detector_.spread_log();  // The log is how the others learn of the end.
  detector_.stop();
  const JobKeys keys = job_.keys();
  try {
    if (job_.is_leader()) {
      if (is_elastic) co_await withdraw_announcement(store_, job_.announcement());
      co_await await_departures();
      store_.recognise_by(JobKeys::kMaster);
      auto all = co_await store_.try_to_list(keys.prefix());
      if (all) co_await store_.erase(std::move(*all));
    } else {
      // The leader may close the store as soon as it has this key. Without the key, it sees this worker go.
      store_.stop_reconnecting();
      co_await store_.set(keys.done(job_.own_rank()), std::string());
    }
  } catch (const Error& error) {
    scheduler_.log(LogLevel::debug, concat("after the last barrier: ", error.what()));
  }
  detector_.stop();
}

Procedure<> Departure::await_departures() {
  using namespace membership;
  const JobKeys keys = job_.keys();
  std::vector<int> awaited = living_followers();
  Reminder reminder(scheduler_, job_.settings.first_warning);
  TimePoint wake = scheduler_.after(kTimeToLeave + job_.roster().size() * kTimeToLeavePerWorker);
  for (std::size_t gone = 0;; wake = rounds_.next_wake(reminder)) {
    // Dying now does no harm, so it only ends the wait.
    for (; gone < detector_.gone().size(); ++gone) std::erase(awaited, detector_.gone()[gone].rank);
    const RankKeys done(awaited, [&](int rank) { return keys.done(rank); });
    const bool have_left =
        co_await store_.wait(done.keys(), wake, [&] { return detector_.gone().size() > gone; });
    if (have_left) co_return;
    co_await log_.confirm();
    awaited = co_await store_.find_missing(done);
    if (reminder.is_due()) {
      reminder.report(concat("in shutdown() for ", rounds_.describe_ranks(awaited), " to leave first"));
    }
    for (const int rank : awaited) detector_.watch_without_tree(job_.target_of(rank), true);
  }
}

Procedure<> Departure::withdraw() {
  if (!job_.view().is_elastic) throw Error(ErrorCode::invalid_argument, "leave() needs an elastic job");
  if (job_.is_leader() && !job_.can_elect()) {
    throw Error(ErrorCode::invalid_argument, "rank 0 cannot leave(), because the job's store runs in it");
  }
  job_.is_leaving = true;
  const TimePoint start = scheduler_.now();
  for (Reminder reminder(scheduler_, job_.settings.first_warning); !job_.view().has_left;) {
    if (job_.view().phase == View::Phase::ended) co_return co_await depart();
    throw_if_stuck();
    if (!leadership_.leads()) {
      detector_.ping_soon(job_.view().leader);
    } else if (leadership_.is_settled()) {
      const int successor = detector_.choose_successor();
      if (successor >= 0) leadership_.hand_over(successor);
      if (successor < 0) leadership_.append({.kind = LogEntry::Kind::ended});
    }
    const std::uint64_t epoch = job_.view().epoch;
    co_await scheduler_.until([&] { return job_.view().epoch != epoch; },
                              scheduler_.after(membership::pause_after(scheduler_.now() - start)));
    if (reminder.is_due()) {
      reminder.report(
          concat("in leave() for the job's leader, ", job_.roster().describe(job_.view().leader)));
    }
  }
}

Procedure<> Departure::leave() {
  if (!job_.has_joined() || has_departed_) co_return;
  // The others should name what made the leader leave, and not the leader.
  if (job_.is_leader() && !job_.can_elect() && store_.failure() && !job_.view().is_over()) {
    leadership_.give_up(*store_.failure());
  }
  co_await detector_.spread_log();
}

}  // namespace rollcall::detail
