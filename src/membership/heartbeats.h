#pragma once

#include <functional>
#include <map>
#include <set>

#include "base/running_clock.h"
#include "membership/job_state.h"
#include "membership/monitor.h"

namespace rollcall::detail {

/// The peers that this worker pings, each with its Monitor. It sends the pings when they are due, and hands
/// each peer to `on_review` whenever its evidence may have changed. An event costs time only for its own
/// peer.
class Heartbeats {
 public:
  using Time = Monitor::Time;

  struct Peer {
    Monitor monitor;

    /// It is pinged until then, and for as long as a check is open.
    Time watched_until;

    /// How far its log is known to reach.
    std::uint64_t log_index = kFoundingIndex;
    std::uint64_t spread_index = 0;  ///< The same for it and all workers below it.

    /// On the scheduler's clock: when the oldest open ping was sent, and the same for the last answer.
    TimePoint asked_at{};
    std::optional<TimePoint> alive_at{};

    /// A *check* is a request to learn whether the peer answers a new ping. These are the lowest id of a ping
    /// that can end the open check, or 0 if none is open; and when the check was asked for.
    std::uint64_t check_min_ping_id = 0;
    Time check_time{};

    /// Since when it has been unreachable, and when its calls were last failed over that.
    std::optional<Time> unreachable_since{};
    std::optional<Time> calls_failed_at{};

    bool has_logged_shortage = false;
    Time next_review{};
  };

  /// `fill_ping` makes the next ping for a peer. Neither function may call review_due() or forget().
  Heartbeats(Scheduler& scheduler, Duration peer_timeout,
             std::function<Ping(int rank, const Peer&)> fill_ping,
             std::function<void(int rank, Peer&)> on_review);

  /// The time for which this process has run. Silence is measured on it, so pausing a whole job loses nobody.
  Time now() const { return clock_.elapsed(); }

  /// Call before each event.
  void advance_clock();

  /// Pings the peer for the next few seconds, or from now on.
  Peer& watch(const PingTarget& target, bool always = false);

  /// Pings a peer that was always watched for only a few more seconds.
  void demote(int rank);

  Peer* find(int rank);
  const Peer* find(int rank) const;
  const std::map<int, Peer>& peers() const { return peers_; }
  /// Whether that process has ever answered this one, even if it has been forgotten since.
  bool has_reached(const PingTarget& target) const {
    return reached_.contains({target.worker.rank, target.nonce});
  }

  static bool is_always_watched(const Peer& peer) { return peer.watched_until == Time::max(); }

  /// Call the first after changing a peer's evidence, and the second after moving only its next ping.
  void review_soon(int rank);
  void reschedule(int rank);

  /// Stops pinging, and ends an open check as unanswered.
  void forget(int rank);
  void forget_all();

  /// Opens a check, which only the answer to a new ping ends as answered. If the answer is that the peer has
  /// given up on this worker, the caller ends the check.
  void start_check(int rank);
  void fail_check(int rank, const std::string& problem);

  /// Returns when the ping was sent; nothing for one that has been dropped since. An answer with a lower log
  /// index than `needed_index` ends no check.
  std::optional<Time> note_answer(const event::PingAnswered& answered, std::uint64_t needed_index);
  void note_failure(const event::PingFailed& failure);

  /// Reviews one peer whose turn has come. False if there is none.
  bool review_due();

  /// When the next turn comes, on the scheduler's clock. Call it last in each step.
  TimePoint plan_next_review();

 private:
  void send_ping(int rank, Peer& peer);
  void schedule(int rank, Peer& peer, Time when);

  Scheduler& scheduler_;
  const Duration peer_timeout_;
  const std::function<Ping(int, const Peer&)> fill_ping_;
  const std::function<void(int, Peer&)> on_review_;
  RunningClock clock_;
  Time planned_sleep_{};
  std::map<int, Peer> peers_;
  std::set<std::pair<int, std::uint64_t>> reached_;  // Ranks, with their nonces.
  std::set<std::pair<Time, int>> reviews_;           // One for each peer, by time.
};

}  // namespace rollcall::detail
