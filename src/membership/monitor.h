#pragma once

#include <deque>
#include <optional>
#include <string>

#include "membership/events.h"

namespace rollcall::detail {

/// The evidence on one peer: when to ping it, and what its answers, silence and refusals prove. What follows
/// from that is for the FailureDetector to decide.
///
/// Its times are on the detector's clock, which stands still while this process does not run.
class Monitor {
 public:
  using Time = Clock::duration;

  Monitor(PingTarget target, Duration peer_timeout, Time now);

  const PingTarget& target() const { return target_; }

  // Pings.

  /// When the monitor next needs a look: to ping, or to count silence.
  Time next_review(Time now) const;
  bool is_ping_due(Time now) const { return now >= next_ping_; }

  /// Whether a ping is under way. The next one then takes a new connection, because TCP retries ever more
  /// rarely on the old one and would be late to find that an outage is over.
  bool has_open_ping() const { return !pings_.empty(); }

  /// Returns the id of an earlier ping that is given up to make room, or 0.
  std::uint64_t note_ping(std::uint64_t id, Time now);

  /// Asks for a ping that is sent after this call, and at least `gap` after the last one.
  void ping_soon(Time now, Time gap = {});

  /// Pings on a new connection without waiting for the open pings.
  void ping_at_once(Time now) { next_ping_ = now; }

  // Evidence.

  /// Returns when that ping was sent; nothing if it is not one of the open ones.
  std::optional<Time> note_answer(std::uint64_t id, Time now);
  void note_failure(const event::PingFailed& failure, Time now);

  /// Takes what another worker has seen of this peer.
  void note_suspicion(const Suspicion& suspicion, Time now);

  /// The peer was alive `age` before that time, by a ping of its own or by another worker's word.
  void note_sign_of_life(Time time, Duration age = {});

  /// Settles that the peer is gone.
  void note_proof(std::string reason) { proof_ = std::move(reason); }

  // What the evidence proves.

  std::optional<Time> last_answer() const { return last_answer_; }
  std::optional<Time> last_sign_of_life() const { return last_sign_; }
  std::optional<PingFailure> last_failure() const { return last_failure_; }
  bool is_proven_gone() const { return !proof_.empty(); }
  bool is_refusing() const { return refusals_ > 0 || is_proven_gone(); }

  /// Whether it has refused a connection since that time.
  bool has_refused_since(Time time) const { return refusals_ > 0 && last_refusal_ >= time; }
  Duration silence(Time now) const;

  /// It is refusing, or has been silent for longer than the time between pings.
  bool has_missed_ping(Time now) const {
    return is_refusing() || (has_timeout() && silence(now) >= interval_);
  }

  /// It is refusing, or has been silent for a third of the timeout.
  bool is_suspect(Time now) const { return is_refusing() || (has_timeout() && silence(now) >= timeout_ / 3); }

  /// It has answered, and has missed no ping since.
  bool is_heard(Time now) const { return last_answer_ && !has_missed_ping(now); }

  /// It is a suspect, and no other worker has vouched for it lately.
  bool is_in_doubt(Time now) const;

  /// This worker cannot reach the peer. Others may.
  bool is_unreachable(Time now) const {
    return is_proven_gone() || has_refused_for_long() || is_silent(now, {});
  }

  /// The peer is unreachable, and no sign of life contradicts that.
  bool is_gone(Time now) const;

  /// Why it is unreachable, for a message.
  std::string describe_failure() const;

  /// The same for a peer that has never answered, which therefore cannot be called dead or frozen.
  std::string describe_unreached() const;

 private:
  bool has_timeout() const { return has_limit(timeout_); }
  bool has_refused_for_long() const;
  bool is_silent(Time now, std::optional<Time> sign_of_life) const;
  void note_refusal(const event::PingFailed& failure, Time now);
  void forget_failures();

  const PingTarget target_;
  const Duration timeout_;
  const Time interval_;

  struct OpenPing {
    std::uint64_t id;
    Time sent;
  };
  std::deque<OpenPing> pings_;  // Oldest first.
  Time last_ping_;
  Time next_ping_;
  std::optional<Time> gap_to_next_ping_;  // Set if ping_soon() found a ping under way.

  std::optional<Time> last_answer_;
  std::optional<Time> last_sign_;

  // Since the last answer.
  std::optional<Time> waiting_since_;   // When the first unanswered ping was sent.
  std::optional<Time> reported_since_;  // When the silence began that others have reported.
  std::optional<Time> closed_at_;       // When the peer closed its connection in order.
  bool has_reported_exit_ = false;
  int refusals_ = 0;
  Time first_refusal_{};
  Time last_refusal_{};
  std::string refusal_text_;
  std::string failure_text_;
  std::optional<PingFailure> last_failure_;
  std::string proof_;
};

}  // namespace rollcall::detail
