#pragma once

#include <functional>
#include <map>
#include <vector>

#include "membership/heartbeats.h"

namespace rollcall::detail {

/// Why a leader that finds its log gone from the store is lost.
inline constexpr const char* kDeposedReason = "another job has taken over its keys in the store";

/// Decides, with the other workers, who is lost.
///
/// A worker watches its parent and its children in a tree under the leader, and any worker that owes it a
/// reply. It reports its suspects to the leader, which pings them itself and asks their parents too. Only the
/// leader declares a loss, and pings carry the log's new entries along the tree. A worker goes by its own
/// evidence only about the leader, and about everybody once the leader is lost.
///
/// Before the table has come and after the last round there is no tree. Then it only watches the workers that
/// it is told to, and lists those that are gone.
class FailureDetector {
 public:
  /// The leader's detector calls `declare` for a worker that is gone, perhaps more than once.
  FailureDetector(Scheduler& scheduler, JobState& job,
                  std::function<void(int rank, std::string reason)> declare);

  // Without the tree.

  /// A worker that is not `known_alive` must have answered once before it can count as gone.
  void watch_without_tree(const PingTarget& target, bool known_alive);
  const std::vector<Loss>& gone() const { return gone_; }

  /// Ends every watch, those of the tree too.
  void stop();

  enum class Presence { alive, gone, other_token, unknown };

  /// Finds out whether a worker is there, and gives `unknown` at the deadline. Without `needs_proof`, the
  /// first refusal is enough for `gone`.
  Procedure<Presence> probe(PingTarget target, TimePoint deadline, bool needs_proof);

  // With the tree.

  void start();

  /// Ends once the leader has answered a new ping, cannot be reached, or is lost.
  Procedure<> check_leader();

  /// Gives the workers below this one a moment to get the whole log, so that they blame the same worker even
  /// if this one exits right afterwards.
  Procedure<> spread_log();

  /// Makes this worker's answers say that it leads no longer.
  void note_deposed() { is_deposed_ = true; }

  // For Machine.

  void handle(const event::PingReceived& received);
  void handle(const event::PingAnswered& answered);
  void handle(const event::PingFailed& failure) { heartbeats_.note_failure(failure); }
  void handle(const event::CheckRequested& request);
  void handle(const event::RepliesOwed& owed);
  void handle(const event::LinksClosed& closed);

  /// Acts on one change of the view, or on one peer whose turn has come. False if there is nothing to do.
  bool advance();

  Heartbeats& heartbeats() { return heartbeats_; }
  bool always_watches(int rank) const;

 private:
  using Peer = Heartbeats::Peer;

  Ping fill_ping(int rank, const Peer& peer) const;
  LogEntries entries_after(std::uint64_t index) const;
  std::vector<SignOfLife> handle_suspicions(const std::vector<Suspicion>& suspicions);

  void review(int rank, Peer& peer);
  void update_suspects(int rank, const Peer& peer);
  void cover_for(int rank, bool for_good);
  void judge(int rank, Peer& peer);
  void fail_calls_if_alive(int rank, Peer& peer);
  void follow_view();

  /// The workers that are told when this one suspects that rank.
  std::vector<int> witnesses_of(int rank) const;
  int parent_of(int rank) const { return (rank - 1) / job_.settings.fan_out; }
  std::vector<int> children_of(int rank) const;

  /// Null for a rank that is not watched because it is this worker's own, unknown or lost.
  Peer* watch_member(int rank, bool always = false);
  void ping_soon(int rank, Heartbeats::Time gap = {});

  Scheduler& scheduler_;
  JobState& job_;
  const std::function<void(int, std::string)> declare_;
  Heartbeats heartbeats_;

  std::map<int, bool>
      watched_;  // By rank, those given to watch_without_tree() and not gone: whether known to be alive.
  std::vector<Loss> gone_;

  bool has_tree_ = false;
  bool is_deposed_ = false;
  std::map<int, bool> suspects_;  // By rank: whether the witnesses have been told of a proof.
  std::optional<Suspicion> lost_leader_;
  std::uint64_t seen_epoch_ = kFoundingIndex;
  std::size_t seen_losses_ = 0;
};

}  // namespace rollcall::detail
