#include "membership/rounds.h"

#include <algorithm>

#include "base/text.h"
#include "membership/announcement.h"
#include "membership/timings.h"

namespace rollcall::detail {

Rounds::Rounds(Scheduler& scheduler, JobState& job, StoreClient& store, StoredLog& log,
               FailureDetector& detector, Leadership& leadership)
    : scheduler_(scheduler),
      job_(job),
      store_(store),
      log_(log),
      detector_(detector),
      leadership_(leadership) {}

Procedure<> Rounds::pass_barrier() {
  if (job_.view().joined_late(job_.own_rank())) {
    throw Error(
        ErrorCode::invalid_argument,
        "barrier() is for the workers that started the job, and this one joined later; use regroup()");
  }
  Arrival own;
  // A firewall or a NAT between workers would otherwise show only in some later call.
  if (round_ == 0) own.unreached = co_await detector_.reach_neighbours();
  const std::optional<Release> release = co_await run(Purpose::barrier, std::move(own));
  if (release && release->step == Release::Step::pass) {
    job_.were_founders_reached = true;
    co_return;
  }
  if (release && release->step == Release::Step::unreached) {
    throw Error(ErrorCode::unavailable, concat("cannot join the job: ", release->unreached),
                job_.roster().self().name);
  }
  if (job_.is_leader() && job_.has_failed_to_start()) {
    // The leader is about to exit. The others must first hear which worker is lost, or they would blame the
    // leader.
    scheduler_.spawn(release_over_loss());
    co_await scheduler_.sleep(membership::kTimeToServeFailure);
  }
  job_.throw_if_over();
  const View& view = job_.view();
  if (view.founder_loss)
    throw view.lost_error(view.is_elastic ? std::vector(1, *view.founder_loss) : view.losses);
  const std::vector<int>& leavers = release->leavers;
  const bool is_known = !leavers.empty() && job_.roster().has_rank(leavers[0]);
  throw Error(ErrorCode::unavailable,
              concat("the barrier cannot open: ", describe_ranks(leavers), " called shutdown() instead"),
              is_known ? job_.roster()[leavers[0]].name : "");
}

// A worker that was declared lost because nobody can connect to it gets no pings, but it does read the store.
Procedure<> Rounds::release_over_loss() {
  try {
    co_await scheduler_.until([this] { return leadership_.is_settled() || store_.failure(); });
    const Release release{.step = Release::Step::lost, .log_index = job_.view().epoch};
    co_await store_.set(job_.keys().release(round_), release.encode());
  } catch (const Error& error) {
    scheduler_.log(LogLevel::debug, concat("could not end the first barrier: ", error.what()));
  }
}

bool Rounds::is_broken(Purpose purpose) const {
  const View& view = job_.view();
  if (purpose != Purpose::draining)
    return view.founder_loss && (purpose == Purpose::barrier || view.is_elastic);
  return view.is_elastic && (view.term != draining_term_ || view.phase == View::Phase::ended);
}

Procedure<std::optional<Release>> Rounds::run(Purpose purpose, Arrival own) {
  job_.throw_if_over();
  if (purpose == Purpose::draining && job_.view().is_elastic && draining_term_ != job_.view().term) {
    draining_term_ = job_.view().term;
    round_ = draining_term_ << 40;  // Beyond any job's barriers.
    has_arrived_ = false;
  }
  if (is_broken(purpose)) co_return std::nullopt;
  own.leaving = purpose != Purpose::barrier;
  auto part = opener(purpose) == job_.own_rank() ? lead(purpose, own) : follow(purpose, own);
  std::optional<Release> release = co_await part;
  if (!release) co_return std::nullopt;
  ++round_;
  has_arrived_ = false;
  co_await log_.catch_up(release->log_index);
  if (job_.view().is_lost(job_.own_rank())) job_.throw_if_over();
  co_return release;
}

Procedure<std::optional<Release>> Rounds::follow(Purpose purpose, Arrival own) {
  const JobKeys keys = job_.keys();
  const Condition cannot_end = [&] { return is_broken(purpose); };
  std::optional<std::string> release;
  for (Reminder reminder(scheduler_, job_.settings.first_warning); !release && !cannot_end();) {
    if (reminder.is_due()) {
      std::string awaited = concat("the workers that rank ", opener(purpose), "'s log names");
      if (may_list_the_absent(job_.own_rank(), job_.roster().size())) {
        const std::vector<int> absent = co_await store_.find_missing(arrival_keys(purpose, true));
        awaited = describe_ranks(absent.empty() ? std::vector<int>(1, opener(purpose)) : absent);
      }
      reminder.report(describe_wait(purpose, awaited));
    }
    if (!has_arrived_) {
      has_arrived_ = co_await store_.arrive(keys.arrival(round_, job_.own_rank()), own.encode(), cannot_end);
    }
    release = co_await store_.get(keys.release(round_), reminder.due(), cannot_end);
  }
  try {
    // A worker that died just after passing the barrier does not undo it.
    if (!release && purpose == Purpose::barrier) release = co_await store_.peek(keys.release(round_));
  } catch (const Error& error) {
    scheduler_.log(LogLevel::debug, concat("could not look for the barrier's release: ", error.what()));
  }
  if (!release) co_return std::nullopt;
  co_return Release::decode(*release);
}

Procedure<std::optional<Release>> Rounds::lead(Purpose purpose, Arrival own) {
  const JobKeys keys = job_.keys();
  std::optional<RankKeys> awaited;
  std::optional<StoreClient::Strings> arrivals;
  // The opener's own arrival is only for the others' log lines, so a quick round does without it.
  TimePoint announce_at = scheduler_.after(job_.settings.first_warning / 10);
  bool has_announced = false;
  for (Reminder reminder(scheduler_, job_.settings.first_warning); !arrivals;) {
    job_.throw_if_over();
    if (is_broken(purpose)) co_return std::nullopt;
    const std::uint64_t epoch = job_.view().epoch;
    const Condition has_new_view = [&] { return job_.view().epoch != epoch; };
    awaited = arrival_keys(purpose);
    arrivals =
        co_await store_.get_all(awaited->keys(), std::min(announce_at, next_wake(reminder)), has_new_view);
    if (!arrivals && scheduler_.now() >= announce_at) {
      co_await store_.set(keys.arrival(round_, job_.own_rank()), own.encode());
      announce_at = kNever;
      has_announced = true;
    }
    if (!arrivals && !has_new_view()) co_await log_.confirm();
    if (!arrivals && reminder.is_due()) {
      const std::vector<int> absent = co_await store_.find_missing(arrival_keys(purpose));
      reminder.report(describe_wait(purpose, describe_ranks(absent)));
    }
    // The release names an index of the log, which followers may have to read from the store.
    co_await scheduler_.until(
        [this] { return leadership_.is_settled() || store_.failure() || job_.is_over(); });
    if (has_new_view()) arrivals.reset();
  }

  const Release release = decide(purpose, own, *awaited, *arrivals);
  if (release.step == Release::Step::depart && job_.view().is_elastic) {
    // The end goes into the log instead of a release, which a leader that has been deposed could still write.
    const Condition is_decided = [&] { return is_broken(purpose) || store_.failure() || job_.is_over(); };
    // The view may name this worker as the leader a moment before it has taken office.
    co_await scheduler_.until([&] { return leadership_.leads() || is_decided(); });
    if (!is_decided()) leadership_.append({.kind = LogEntry::Kind::ended});
    co_await scheduler_.until(is_decided);
    if (!is_broken(purpose) && store_.failure()) throw Error(*store_.failure());
    co_return std::nullopt;
  }
  if (release.step == Release::Step::depart) {
    // Both come before anybody can leave: a worker that has left is not lost, and must not take this job for
    // the next.
    detector_.stop();
    co_await withdraw_announcement(store_, job_.announcement());
  }
  // Both come before anybody can act on the release.
  if (release.step == Release::Step::pass) job_.were_founders_reached = true;
  if (release.step == Release::Step::unreached) job_.has_unreached_founder = true;
  co_await store_.set(keys.release(round_), release.encode());
  if (release.step == Release::Step::depart) co_return release;  // All keys are about to go.
  if (release.step == Release::Step::unreached) {
    // The store may end with this worker, and the others must read the reason first.
    co_await scheduler_.sleep(membership::kTimeToServeFailure);
  }
  StoreClient::Strings spent = awaited->keys();
  if (has_announced) spent.push_back(keys.arrival(round_, job_.own_rank()));
  if (round_ > 0) spent.push_back(keys.release(round_ - 1));
  co_await store_.erase(std::move(spent));
  co_return release;
}

Release Rounds::decide(Purpose purpose, const Arrival& own, const RankKeys& awaited,
                       const StoreClient::Strings& arrivals) {
  Release release{.log_index = job_.view().epoch, .unreached = own.unreached};
  if (own.leaving) release.leavers.push_back(job_.own_rank());
  Arrival sum = own;
  for (std::size_t i = 0; i < arrivals.size(); ++i) {
    const Arrival arrival = Arrival::decode(arrivals[i]);
    if (arrival.leaving) release.leavers.push_back(awaited.ranks()[i]);
    sum.activity += arrival.activity;
    sum.unwanted += arrival.unwanted;
    if (release.unreached.empty()) release.unreached = arrival.unreached;
  }
  if (release.leavers.size() == arrivals.size() + 1) {
    release.leavers.clear();
    release.step = Release::Step::drain;
  } else if (!release.leavers.empty()) {
    release.step = Release::Step::mismatch;
  } else if (!release.unreached.empty()) {
    release.step = Release::Step::unreached;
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

TimePoint Rounds::next_wake(const Reminder& reminder) const {
  return std::min(reminder.due(), scheduler_.after(membership::kLongestStoreSleep));
}

RankKeys Rounds::arrival_keys(Purpose purpose, bool with_opener) const {
  std::vector<int> ranks = job_.view().living_ranks();
  std::erase_if(ranks, [&](int rank) {
    return (rank == opener(purpose) && !with_opener) ||
           (purpose != Purpose::draining && rank >= job_.view().founders);
  });
  return {std::move(ranks), [this, keys = job_.keys()](int rank) { return keys.arrival(round_, rank); }};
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
