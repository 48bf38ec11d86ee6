#include "membership/election.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {

Procedure<> Challenge::renew() {
  if (!log_.head().is_challenged) {
    LogHead marked = log_.head();
    marked.is_challenged = true;
    is_own_ = co_await log_.swap(std::move(marked));
  }
  if (!log_.head().is_challenged || log_.head().revision == revision_) co_return;
  revision_ = log_.head().revision;
  since_ = clock_.now();
}

Duration Challenge::age() const {
  return revision_ != 0 && log_.head().revision == revision_ ? clock_.now() - since_ : Duration();
}

bool Challenge::is_answered() const { return revision_ != 0 && log_.head().revision != revision_; }

bool Election::is_done() const {
  return job_.is_over() || job_.view().has_left || job_.view().phase == View::Phase::ended;
}

Procedure<> Election::run() {
  std::uint64_t term_served = 0;
  while (!is_done()) {
    if (!has_cause()) store_.note_usable();
    try {
      if (job_.is_leader() && std::exchange(term_served, job_.view().term) != job_.view().term) {
        store_.note_usable();
        co_await leadership_.hold_office();
      } else {
        co_await stand();
      }
      continue;
    } catch (const std::exception& error) {
      if (!is_done()) store_.note_unusable(as_store_failure(error));
    }
    co_await scheduler_.sleep(membership::ping_interval(job_.settings.peer_timeout));
  }
}

bool Election::has_cause() const {
  return has_resigned() || (evidence() != nullptr && evidence()->is_in_doubt(now()));
}

// How many living followers have a lower rank.
int Election::place_in_line() const {
  const View& view = job_.view();
  return static_cast<int>(std::ranges::count_if(
      view.living_ranks(), [&](int rank) { return rank < view.own_rank && rank != view.leader; }));
}

// Returns when the term is over, or when there is no more cause to end it.
Procedure<> Election::stand() {
  const Condition is_moot = [this, term = job_.view().term] { return is_done() || job_.view().term != term; };
  const Condition has_no_cause = [&] { return is_moot() || !has_cause(); };
  co_await scheduler_.until([&] { return is_moot() || has_cause(); });

  // The later in line, the later and the more rarely a candidate asks the store, since all workers of a large
  // job may be candidates. A leader that has resigned leaves its challenger time to take over.
  const Duration interval = membership::ping_interval(job_.settings.peer_timeout);
  const int place = place_in_line();
  Duration delay = std::bit_width(static_cast<unsigned>(place)) * Duration(membership::kHeadStart);
  if (job_.is_leader()) delay = membership::time_to_answer_challenge(job_.settings.peer_timeout);
  if (delay > Duration()) co_await scheduler_.until(has_no_cause, scheduler_.after(delay));

  const Condition is_free = [this] {
    return log_.head().is_vacant || has_resigned() || is_leader_proven_gone();
  };
  for (Challenge challenge(log_, detector_.heartbeats()); !has_no_cause();) {
    co_await log_.read();
    if (is_moot()) break;
    if (is_free() || (has_cause() && has_lapsed(challenge))) {
      co_await take_over(is_free() ? is_leader_proven_gone() : is_leader_gone());
    } else if (challenge.is_answered()) {
      co_return detector_.note_sign_of_life(job_.view().leader);
    } else if (has_cause()) {
      co_await challenge.renew();
      const Duration pause = std::min<Duration>(interval / 4 * (challenge.is_own() ? 1 : place + 1),
                                                membership::kLongestStoreSleep);
      co_await scheduler_.until([&] { return has_no_cause() || is_free() || has_lapsed(challenge); },
                                scheduler_.after(pause));
    }
  }
}

// A leader whose port has refused connections for a while is most likely dead, and gets only the time that a
// living one needs.
bool Election::has_lapsed(const Challenge& challenge) const {
  const Duration timeout = job_.settings.peer_timeout;
  if (has_limit(timeout) && challenge.age() >= timeout) return true;
  return is_leader_gone() && evidence()->is_refusing() &&
         challenge.age() >= membership::time_to_answer_challenge(timeout);
}

Procedure<> Election::take_over(bool declares_leader_lost) {
  LogHead next = log_.head();
  LogEntries entries;
  if (declares_leader_lost) {
    entries.push_back({next.index + 1, LogEntry::Kind::lost, job_.process_of(job_.view().leader),
                       evidence()->describe_failure()});
  }
  entries.push_back({next.index + entries.size() + 1, LogEntry::Kind::leader,
                     job_.process_of(job_.own_rank()), "", ++next.term});
  next.writer = job_.settings.self.nonce;
  next.is_challenged = next.is_vacant = false;
  const bool has_won = co_await log_.swap(std::move(next), std::move(entries));
  if (has_won)
    scheduler_.log(LogLevel::info, concat(job_.roster().describe(job_.own_rank()), " now leads the job"));
}

}  // namespace rollcall::detail
