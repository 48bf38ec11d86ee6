#include "membership/rounds.h"

#include <algorithm>

#include "base/text.h"
#include "membership/announcement.h"
#include "membership/timings.h"

namespace rollcall::detail {

Rounds::Rounds(Scheduler& scheduler, JobState& job, StoreClient& store, FailureDetector& detector,
               Leadership& leadership)
    : scheduler_(scheduler), job_(job), store_(store), detector_(detector), leadership_(leadership) {}

Procedure<> Rounds::run(event::Requested request) {
  if (request == event::Requested::leave) co_return co_await leave();
  std::optional<Error> failure;
  try {
    if (request == event::Requested::barrier) co_await pass_barrier();
    if (request == event::Requested::enter_shutdown) co_await enter_shutdown();
    if (request == event::Requested::drain) co_await drain();
    co_return;
  } catch (const Error& error) {
    failure = error;
  }
  co_await throw_first_cause(*failure);
}

// A store that fails, or a wait that is cancelled, may only be the effect of a loss.
Procedure<> Rounds::throw_first_cause(Error failure) {
  const bool store_failed = failure.code() == ErrorCode::unavailable && failure.worker().empty();
  if (store_failed && job_.leader_hosts_store) co_await detector_.check_leader();
  // The application may well exit over this failure, and must not be taken for the cause.
  if (!job_.is_abandoned) co_await detector_.spread_log();
  const View& view = job_.view();
  const Loss* const leader = view.find_loss(view.leader);
  if (leader != nullptr && leader->store_failed) throw Error(ErrorCode::unavailable, leader->reason);
  const bool was_cancelled = failure.code() == ErrorCode::cancelled;
  if (view.is_over() && (was_cancelled || (store_failed && job_.leader_hosts_store))) {
    throw view.lost_error(view.losses);
  }
  if (was_cancelled) throw Error(ErrorCode::not_initialized, "this worker has left the job");
  throw Error(failure);
}

Procedure<> Rounds::leave() {
  if (!job_.has_joined() || has_departed_) co_return;
  // The others should name what made the leader leave, and not the leader.
  if (job_.is_leader() && store_.failure() && !job_.view().is_over()) leadership_.resign(*store_.failure());
  co_await detector_.spread_log();
}

Procedure<> Rounds::pass_barrier() {
  const Release release = co_await run_round(Purpose::barrier, Arrival());
  if (release.step == Release::Step::pass) co_return;
  throw_if_lost(Purpose::barrier);
  const bool is_known = !release.leavers.empty() && job_.roster().has_rank(release.leavers[0]);
  throw Error(
      ErrorCode::unavailable,
      concat("the barrier cannot open: ", describe_ranks(release.leavers), " called shutdown() instead"),
      is_known ? job_.roster()[release.leavers[0]].name : "");
}

Procedure<> Rounds::enter_shutdown() {
  for (Release release; release.step != Release::Step::drain;) {
    release = co_await run_round(Purpose::entering_shutdown, Arrival());
  }
}

Procedure<> Rounds::drain() {
  std::optional<Reminder> for_abandoned;
  for (Release release; release.step != Release::Step::depart;) {
    const Arrival own = co_await await_idleness();
    if (own.unwanted == 0) {
      for_abandoned.reset();
    } else {
      if (!for_abandoned) for_abandoned.emplace(scheduler_, job_.settings.first_warning);
      if (for_abandoned->is_due()) {
        for_abandoned->report(describe_wait(
            Purpose::draining, concat("the results of ", own.unwanted, " calls that nobody wants any more")));
      }
      co_await scheduler_.sleep(membership::kDrainPause);
    }
    release = co_await run_round(Purpose::draining, own);
  }
  co_await depart();
  if (!job_.view().losses.empty()) throw job_.view().lost_error(job_.view().losses);
}

Procedure<Arrival> Rounds::await_idleness() {
  for (Reminder reminder(scheduler_, job_.settings.first_warning);;) {
    throw_if_lost(Purpose::draining);
    const std::uint64_t id = scheduler_.new_id();
    scheduler_.emit(effect::AwaitIdleness{id, scheduler_.time_until(reminder.due())});
    const auto answer = co_await scheduler_.await_answer(id, [this] { return job_.is_over(); });
    if (!answer) continue;
    const auto& count = std::get<event::ActivityCounted>(*answer);
    if (count.unfinished == 0) co_return Arrival{.activity = count.finished, .unwanted = count.abandoned};
    if (!reminder.is_due()) continue;
    reminder.report(describe_wait(Purpose::draining,
                                  concat(count.unfinished, " of its own calls, handlers and continuations")));
  }
}

Procedure<Release> Rounds::run_round(Purpose purpose, Arrival own) {
  throw_if_lost(purpose);
  own.leaving = purpose != Purpose::barrier;
  Procedure<Release> part = job_.is_leader() ? lead_round(purpose, own) : follow_round(purpose, own);
  Release release = co_await part;
  ++round_;
  has_arrived_ = false;
  co_await leadership_.catch_up(release.log_index);
  if (job_.view().is_lost(job_.own_rank())) throw_if_lost(purpose);
  co_return release;
}

Procedure<Release> Rounds::follow_round(Purpose purpose, Arrival own) {
  const JobKeys keys = job_.keys();
  const Condition is_broken = [&] { return purpose == Purpose::barrier && !job_.view().losses.empty(); };
  std::optional<std::string> release;
  for (Reminder reminder(scheduler_, job_.settings.first_warning); !release && !is_broken();) {
    if (reminder.is_due()) {
      std::string awaited = "the workers that rank 0's log names";
      if (may_list_the_absent(job_.own_rank(), job_.roster().size())) {
        const std::vector<int> absent = co_await store_.find_missing(arrival_keys());
        awaited = describe_ranks(absent.empty() ? std::vector<int>(1, job_.view().leader) : absent);
      }
      reminder.report(describe_wait(purpose, awaited));
    }
    if (!has_arrived_) {
      has_arrived_ = co_await store_.arrive(keys.arrival(round_, job_.own_rank()), own.encode(), is_broken);
    }
    release = co_await store_.get(keys.release(round_), reminder.due(), is_broken);
  }
  try {
    // A worker that died just after passing the barrier does not undo it.
    if (!release) release = co_await store_.peek(keys.release(round_));
  } catch (const Error& error) {
    scheduler_.log(LogLevel::debug, concat("could not look for the barrier's release: ", error.what()));
  }
  if (!release) throw_if_lost(purpose);
  co_return Release::decode(*release);
}

Procedure<Release> Rounds::lead_round(Purpose purpose, Arrival own) {
  const JobKeys keys = job_.keys();
  std::optional<RankKeys> awaited;
  std::optional<StoreClient::Strings> arrivals;
  for (Reminder reminder(scheduler_, job_.settings.first_warning); !arrivals;) {
    throw_if_lost(purpose);
    const std::uint64_t epoch = job_.view().epoch;
    const Condition has_new_view = [&] { return job_.view().epoch != epoch; };
    awaited = arrival_keys();
    arrivals = co_await store_.get_all(awaited->keys(), next_wake(reminder), has_new_view);
    if (!arrivals && !has_new_view()) co_await leadership_.confirm();
    if (!arrivals && reminder.is_due()) {
      const std::vector<int> absent = co_await store_.find_missing(arrival_keys());
      reminder.report(describe_wait(purpose, describe_ranks(absent)));
    }
    // The release names an index of the log, which followers may have to read from the store.
    co_await scheduler_.until(
        [this] { return leadership_.is_settled() || store_.failure() || job_.is_over(); });
    if (has_new_view()) arrivals.reset();
  }

  const Release release = decide(purpose, own, *awaited, *arrivals);
  if (release.step == Release::Step::depart) {
    // Both come before anybody can leave: a worker that has left is not lost, and must not take this job for
    // the next.
    detector_.stop();
    co_await withdraw_announcement(store_, job_.settings.self, job_.generation());
  }
  co_await store_.set(keys.release(round_), release.encode());
  if (release.step == Release::Step::depart) co_return release;  // All keys are about to go.
  StoreClient::Strings spent = awaited->keys();
  if (round_ > 0) spent.push_back(keys.release(round_ - 1));
  co_await store_.erase(std::move(spent));
  co_return release;
}

Release Rounds::decide(Purpose purpose, Arrival own, const RankKeys& awaited,
                       const StoreClient::Strings& arrivals) {
  Release release{.log_index = job_.view().epoch};
  if (own.leaving) release.leavers.push_back(job_.own_rank());
  Arrival sum = own;
  for (std::size_t i = 0; i < arrivals.size(); ++i) {
    const Arrival arrival = Arrival::decode(arrivals[i]);
    if (arrival.leaving) release.leavers.push_back(awaited.ranks()[i]);
    sum.activity += arrival.activity;
    sum.unwanted += arrival.unwanted;
  }
  if (release.leavers.size() == arrivals.size() + 1) {
    release.leavers.clear();
    release.step = Release::Step::drain;
  } else if (!release.leavers.empty()) {
    release.step = Release::Step::mismatch;
  }
  if (purpose == Purpose::draining && may_depart(sum)) release.step = Release::Step::depart;
  return release;
}

// Each worker was idle when it counted, so two equal sums mean that all were idle at once in between.
bool Rounds::may_depart(const Arrival& sum) {
  const std::pair count(sum.activity, job_.view().epoch);
  if (std::exchange(last_count_, count) == count) return sum.unwanted == 0 || scheduler_.now() >= give_up_at_;
  give_up_at_ = scheduler_.after(job_.settings.peer_timeout);
  return false;
}

// The job is complete, so no failure here is the application's concern.
Procedure<> Rounds::depart() {
  has_departed_ = true;
  detector_.stop();
  const JobKeys keys = job_.keys();
  try {
    if (job_.is_leader()) {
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

Procedure<> Rounds::await_departures() {
  using namespace membership;
  const JobKeys keys = job_.keys();
  std::vector<int> awaited = living_followers();
  Reminder reminder(scheduler_, job_.settings.first_warning);
  TimePoint wake = scheduler_.after(kTimeToLeave + job_.roster().size() * kTimeToLeavePerWorker);
  for (std::size_t gone = 0;; wake = next_wake(reminder)) {
    // Dying now does no harm, so it only ends the wait.
    for (; gone < detector_.gone().size(); ++gone) std::erase(awaited, detector_.gone()[gone].rank);
    const RankKeys done(awaited, [&](int rank) { return keys.done(rank); });
    const bool have_left =
        co_await store_.wait(done.keys(), wake, [&] { return detector_.gone().size() > gone; });
    if (have_left) co_return;
    co_await leadership_.confirm();
    awaited = co_await store_.find_missing(done);
    if (reminder.is_due()) {
      reminder.report(describe_wait(Purpose::draining, concat(describe_ranks(awaited), " to leave first")));
    }
    for (const int rank : awaited) {
      detector_.watch_without_tree({job_.roster()[rank], job_.view().incarnation(rank), job_.generation()},
                                   true);
    }
  }
}

// A leader whose keys another job has deleted would otherwise wait for ever.
TimePoint Rounds::next_wake(const Reminder& reminder) const {
  return std::min(reminder.due(), scheduler_.after(membership::kLongestStoreSleep));
}

void Rounds::throw_if_lost(Purpose purpose) const {
  if (job_.is_abandoned) throw Error(ErrorCode::not_initialized, "this worker has left the job");
  const View& view = job_.view();
  if (view.is_over() || (purpose == Purpose::barrier && !view.losses.empty()))
    throw view.lost_error(view.losses);
}

std::vector<int> Rounds::living_followers() const {
  std::vector<bool> is_left_out(job_.roster().size());
  is_left_out[job_.view().leader] = true;
  for (const Loss& loss : job_.view().losses) is_left_out[loss.rank] = true;
  std::vector<int> ranks;
  for (int rank = 0; rank < job_.roster().size(); ++rank) {
    if (!is_left_out[rank]) ranks.push_back(rank);
  }
  return ranks;
}

RankKeys Rounds::arrival_keys() const {
  return {living_followers(), [this, keys = job_.keys()](int rank) { return keys.arrival(round_, rank); }};
}

std::string Rounds::describe_wait(Purpose purpose, const std::string& awaited) const {
  return concat(purpose == Purpose::barrier ? "in a barrier" : "in shutdown()", " for ", awaited);
}

std::string Rounds::describe_ranks(const std::vector<int>& ranks) const {
  constexpr std::size_t kMostNamed = 4;
  std::string text = format_ranks(ranks);
  if (ranks.empty() || ranks.size() > kMostNamed) return text;
  for (const int rank : ranks) {
    if (job_.roster().has_rank(rank)) {
      text += concat(rank == ranks.front() ? " (" : ", ", quote(job_.roster()[rank].name));
    }
  }
  return text + ')';
}

}  // namespace rollcall::detail
