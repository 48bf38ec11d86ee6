#include "membership/heartbeats.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {

Heartbeats::Heartbeats(Scheduler& scheduler, Duration peer_timeout,
                       std::function<Ping(int, const Peer&)> fill_ping,
                       std::function<void(int, Peer&)> on_review)
    : scheduler_(scheduler),
      peer_timeout_(peer_timeout),
      fill_ping_(std::move(fill_ping)),
      on_review_(std::move(on_review)) {}

void Heartbeats::advance_clock() {
  clock_.advance(scheduler_.now(), planned_sleep_ + membership::kSilenceStep);
}

Heartbeats::Peer& Heartbeats::watch(const PingTarget& target, bool always) {
  const int rank = target.worker.rank;
  Peer* peer = find(rank);
  if (peer == nullptr) {
    peer = &peers_.emplace(rank, Peer{Monitor(target, peer_timeout_, now()), now()}).first->second;
    schedule(rank, *peer, now());
  }
  peer->watched_until =
      always ? Time::max() : std::max<Time>(peer->watched_until, now() + membership::kWatchLease);
  return *peer;
}

Heartbeats::Peer* Heartbeats::find(int rank) {
  const auto found = peers_.find(rank);
  return found == peers_.end() ? nullptr : &found->second;
}

const Heartbeats::Peer* Heartbeats::find(int rank) const {
  const auto found = peers_.find(rank);
  return found == peers_.end() ? nullptr : &found->second;
}

void Heartbeats::demote(int rank) { peers_.at(rank).watched_until = now() + membership::kWatchLease; }

void Heartbeats::review_soon(int rank) { schedule(rank, peers_.at(rank), now()); }

void Heartbeats::reschedule(int rank) {
  Peer& peer = peers_.at(rank);
  schedule(rank, peer, std::min(peer.next_review, peer.monitor.next_review(now())));
}

void Heartbeats::schedule(int rank, Peer& peer, Time when) {
  reviews_.erase({peer.next_review, rank});
  peer.next_review = when;
  reviews_.emplace(when, rank);
}

void Heartbeats::forget(int rank) {
  const auto forgotten = peers_.extract(rank);
  if (!forgotten) return;
  reviews_.erase({forgotten.mapped().next_review, rank});
  scheduler_.emit(effect::Disconnect{rank});
  if (forgotten.mapped().check_min_ping_id != 0) scheduler_.emit(effect::CheckEnded{rank});
}

void Heartbeats::forget_all() {
  while (!peers_.empty()) forget(peers_.begin()->first);
}

void Heartbeats::start_check(int rank) {
  Peer& peer = peers_.at(rank);
  peer.check_min_ping_id = scheduler_.new_id();
  peer.check_time = now();
  peer.monitor.ping_soon(now());
  if (peer.calls_failed_at) peer.monitor.ping_at_once(now());
  review_soon(rank);
}

void Heartbeats::fail_check(int rank, const std::string& problem) {
  peers_.at(rank).check_min_ping_id = 0;
  scheduler_.emit(effect::CheckEnded{rank, false, Error(ErrorCode::unavailable, problem)});
}

std::optional<Heartbeats::Time> Heartbeats::note_answer(const event::PingAnswered& answered,
                                                        std::uint64_t needed_index) {
  Peer* const peer = find(answered.rank);
  if (peer == nullptr) return std::nullopt;
  if (!peer->monitor.last_answer()) {
    reached_.emplace(answered.rank, peer->monitor.target().nonce);
    scheduler_.log(LogLevel::debug, concat("rank ", answered.rank, " has answered for the first time"));
  }
  const std::optional<Time> sent = peer->monitor.note_answer(answered.id, now());
  if (!sent) return std::nullopt;
  peer->unreachable_since = peer->calls_failed_at = std::nullopt;
  peer->has_logged_shortage = false;
  peer->alive_at = peer->asked_at;
  if (peer->check_min_ping_id > answered.id) {
    peer->monitor.ping_soon(now());
  } else if (peer->check_min_ping_id != 0 && answered.answer.log_index < needed_index) {
    peer->monitor.ping_soon(now(),
                            std::chrono::ceil<Time>(membership::pause_after(now() - peer->check_time)));
  } else if (!answered.answer.gave_up_on_sender && std::exchange(peer->check_min_ping_id, 0) != 0) {
    scheduler_.emit(effect::CheckEnded{answered.rank, true});
  }
  review_soon(answered.rank);
  return sent;
}

void Heartbeats::note_failure(const event::PingFailed& failure) {
  Peer* const peer = find(failure.rank);
  if (peer == nullptr) return;
  // A worker that is short of descriptors closes connections that seem unused, and dialling again would undo
  // that.
  if (failure.id == 0 && !is_always_watched(*peer) && peer->check_min_ping_id == 0)
    return forget(failure.rank);
  peer->monitor.note_failure(failure, now());
  review_soon(failure.rank);
  if (failure.cause != PingFailure::no_resources || peer->monitor.has_open_ping()) return;
  if (!std::exchange(peer->has_logged_shortage, true)) {
    scheduler_.log(LogLevel::error, concat("cannot watch rank ", failure.rank, ": ", failure.text));
  }
  fail_check(failure.rank, failure.text);
}

bool Heartbeats::review_due() {
  if (reviews_.empty() || reviews_.begin()->first > now()) return false;
  const int rank = reviews_.begin()->second;
  Peer& peer = peers_.at(rank);
  if (now() >= peer.watched_until && peer.check_min_ping_id == 0) {
    forget(rank);
    return true;
  }
  on_review_(rank, peer);
  if (peer.monitor.is_ping_due(now())) send_ping(rank, peer);
  schedule(rank, peer, peer.monitor.next_review(now()));
  return true;
}

void Heartbeats::send_ping(int rank, Peer& peer) {
  const std::uint64_t id = scheduler_.new_id();
  if (!peer.monitor.has_open_ping()) peer.asked_at = scheduler_.now();
  scheduler_.emit(
      effect::SendPing{id, peer.monitor.target(), fill_ping_(rank, peer), peer.monitor.has_open_ping()});
  if (const std::uint64_t dropped = peer.monitor.note_ping(id, now())) {
    scheduler_.emit(effect::DropPing{rank, dropped});
  }
}

TimePoint Heartbeats::plan_next_review() {
  planned_sleep_ = reviews_.empty() ? Time() : reviews_.begin()->first - now();
  return reviews_.empty() ? kNever : scheduler_.now() + planned_sleep_;
}

}  // namespace rollcall::detail
