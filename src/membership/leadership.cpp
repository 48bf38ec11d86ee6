#include "membership/leadership.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {

bool Leadership::leads() const {
  if (!job_.has_joined() || job_.is_over() || !job_.is_leader()) return false;
  return job_.view().phase != View::Phase::ended && (!job_.can_elect() || term_ == job_.view().term);
}

Procedure<> Leadership::hold_office() {
  const std::uint64_t term = job_.view().term;
  try {
    if (log_.head().term != term) co_await log_.read();
    term_ = term;
    outnumbered_since_.reset();
    next_count_ = looking_since_ = last_look_ = scheduler_.now();
    while (leads()) co_await write_or_look();
  } catch (const std::exception& error) {
    scheduler_.log(LogLevel::debug, concat("could not append to the job's log: ", error.what()));
    // The store may only have rejected this value, but a leader that cannot write its log cannot go on.
    if (job_.can_elect()) {
      job_.resigned_term = std::max(job_.resigned_term, term);
    } else if (!job_.is_over()) {
      store_.fail(as_store_failure(error));
    }
  }
  term_ = 0;
  if (job_.can_elect()) unwritten_.clear();
}

Procedure<> Leadership::write_or_look() {
  if (!log_.head().is_challenged) {
    const TimePoint next_look =
        job_.can_elect() ? scheduler_.after(membership::ping_interval(job_.settings.peer_timeout)) : kNever;
    co_await scheduler_.until([this] { return !unwritten_.empty() || !leads(); }, next_look);
    if (!leads()) co_return;
  }
  LogHead next = log_.head();
  const bool is_challenged = std::exchange(next.is_challenged, false);
  if (is_challenged && !detector_.hears_half()) {
    scheduler_.log(LogLevel::warn, "this worker gives up the lead: it hears less than half of the job");
    term_ = 0;
    next.is_vacant = true;
    co_await log_.swap(std::move(next));
  } else if (is_challenged || !unwritten_.empty()) {
    if (!unwritten_.empty() && unwritten_.back().kind == LogEntry::Kind::leader) {
      next.term = unwritten_.back().term;
      next.writer = job_.roster().nonce(unwritten_.back().process.rank);
    }
    co_await log_.swap(std::move(next), unwritten_);
  } else {
    co_await log_.read();
  }
  // Only this worker appends in its term, so the entries that the head has reached are its own.
  std::erase_if(unwritten_, [this](const LogEntry& entry) { return entry.index <= log_.head().index; });
  if (!job_.can_elect()) co_return;
  if (!has_looked_lately()) {
    // The others may have lacked the store for as long as this worker has, and so could not challenge it.
    outnumbered_since_.reset();
    next_count_ = looking_since_ = scheduler_.now();
  }
  last_look_ = scheduler_.now();
  is_outnumbered();
}

bool Leadership::has_looked_lately() const {
  return scheduler_.now() - last_look_ <= membership::time_to_answer_challenge(job_.settings.peer_timeout);
}

// Without proof, the fault may be this worker's own, or the whole network's.
bool Leadership::may_judge_by(const Monitor& evidence) {
  if (!job_.can_elect() || evidence.is_proven_gone()) return true;
  const Duration timeout = job_.settings.peer_timeout;
  const Duration time_to_answer = membership::time_to_answer_challenge(timeout);
  // After an outage that has hit the store too, the pings need a moment to get through again.
  if (!has_looked_lately() || (!evidence.is_refusing() && last_look_ - looking_since_ < time_to_answer))
    return false;
  if (!is_outnumbered()) return true;
  // A follower doubts a silent leader after a third of the timeout, and this leader may have answered its
  // first challenge before it missed anybody.
  return last_look_ - *outnumbered_since_ >=
         (has_limit(timeout) ? timeout / 3 : Duration()) + 2 * time_to_answer;
}

bool Leadership::is_outnumbered() {
  if (scheduler_.now() < next_count_) return outnumbered_since_.has_value();
  next_count_ = scheduler_.after(membership::kRetryPause);
  if (detector_.hears_half()) {
    outnumbered_since_.reset();
  } else if (!outnumbered_since_) {
    outnumbered_since_ = scheduler_.now();
  }
  return outnumbered_since_.has_value();
}

bool Leadership::is_out(int rank) const {
  return !job_.is_alive(rank) || std::ranges::any_of(unwritten_, [rank](const LogEntry& entry) {
    return entry.process.rank == rank && entry.kind != LogEntry::Kind::joined;
  });
}

void Leadership::declare_lost(int rank, std::string reason) {
  if (!leads() || is_out(rank) || !may_judge_by(*detector_.evidence_on(rank))) return;
  // Workers that exit over a failed start have not died, and reports of them would bury the cause.
  if (job_.has_failed_to_start()) return;
  append({.kind = LogEntry::Kind::lost, .process = job_.process_of(rank), .reason = std::move(reason)});
}

void Leadership::declare_left(int rank) {
  if (leads() && !is_out(rank)) append({.kind = LogEntry::Kind::left, .process = job_.process_of(rank)});
}

void Leadership::hand_over(int successor) {
  declare_left(job_.own_rank());
  append({.kind = LogEntry::Kind::leader, .process = job_.process_of(successor), .term = term_ + 1});
}

void Leadership::give_up(const Error& store_failure) {
  // The application has abandoned the job by now, so nothing more is written.
  job_.apply(unwritten_);
  job_.apply({{.index = job_.log().index() + 1,
               .kind = LogEntry::Kind::store_failed,
               .process = job_.process_of(job_.own_rank()),
               .reason = concat("rank 0 has left the job: ", store_failure.what())}});
}

void Leadership::append(LogEntry entry) {
  if (!leads()) return;
  const LogEntry::Kind last = unwritten_.empty() ? LogEntry::Kind::lost : unwritten_.back().kind;
  if (last == LogEntry::Kind::leader || last == LogEntry::Kind::ended) return;  // Each ends this term.
  const std::uint64_t index = entry.index =
      (unwritten_.empty() ? log_.head().index : unwritten_.back().index) + 1;
  unwritten_.push_back(std::move(entry));
  if (!job_.can_elect() && index == job_.log().index() + 1) scheduler_.spawn(apply_when_overdue(index));
}

// Where the job never gets another leader, nobody else can write a different entry at this index. Its losses
// therefore need not wait for a store that is slow or dead, and calls to a dead worker fail all the same.
Procedure<> Leadership::apply_when_overdue(std::uint64_t index) {
  while (!job_.is_over() && !unwritten_.empty() && job_.log().index() < unwritten_.back().index) {
    co_await scheduler_.until([&] { return job_.log().index() >= index || store_.failure(); },
                              scheduler_.after(membership::kTimeToRecordLoss));
    if (job_.log().index() < index && !job_.is_over()) job_.apply(unwritten_);
    index = job_.log().index() + 1;
  }
}

}  // namespace rollcall::detail
