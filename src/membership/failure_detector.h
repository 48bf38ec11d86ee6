#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "membership/heartbeats.h"
#include "membership/watch_tree.h"

namespace rollcall::detail {

/// Decides, with the other workers, who is lost.
///
/// A worker watches its parent and its children in a tree under the leader, and any worker that owes it a
/// reply. It reports its suspects to the leader, which pings them itself and asks their parents too. Only the
/// leader declares a loss, and pings carry the log's new entries along the tree. Where no other worker can
/// take the lead, a worker goes by its own evidence about the leader, and about everybody once the leader is
/// lost.
///
/// Before the table has come and after the last round there is no tree. Then it only watches the workers that
/// it is told to, and lists those that are gone.
class FailureDetector {
 public:
  using Declare = std::function<void(int rank, std::string reason)>;

  /// The leader's detector calls `declare` for a worker that is gone, again and again until the view shows
  /// that.
  FailureDetector(Scheduler& scheduler, JobState& job, Declare declare);

  /// Null for a worker that is not being watched.
  const Monitor* evidence_on(int rank) const;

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

  /// For a latecomer, until stop(): every ping carries its application, and the answers add to the job's log.
  void set_applicant(const Member& self);

  /// Why the leader has refused that application, or "".
  const std::string& refusal() const { return refusal_; }

  // With the tree.

  void start();

  /// Ends once the parent and each child has answered or is lost, and gives "". If one that is alive cannot
  /// be reached, it gives the reason instead.
  Procedure<std::string> reach_neighbours();

  /// Ends once the leader has answered a new ping, cannot be reached, or is lost.
  Procedure<> check_leader();

  /// Gives the workers below this one a moment to get the whole log, so that they blame the same worker even
  /// if this one exits right afterwards.
  Procedure<> spread_log();

  /// For a latecomer: gives the news that it has joined a moment to reach every worker.
  Procedure<> await_own_arrival_spread();

  /// Pings that worker, no sooner than `gap` after the last time, and watches it for a while.
  void ping_soon(int rank, Heartbeats::Time gap = {});

  /// Takes word from outside the pings that a worker is alive.
  void note_sign_of_life(int rank);

  /// For a worker whose place a latecomer claims: whether it has answered a ping that was sent within that
  /// time. If not, it is pinged.
  bool check_claimed_place(int rank, Duration time);

  /// For the leader: whether it hears at least half of the workers that are not proven dead, itself included.
  bool hears_half() const;

  /// For a leader that leaves: the worker that should lead next, or -1 if it is the last.
  int choose_successor() const;

  // For Machine.

  PingAnswer answer(const ProcessId& sender, const Ping& ping);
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

  bool is_watched_without_tree(int rank) const;

  Ping fill_ping(int rank, const Peer& peer) const;
  bool has_given_up_on(const ProcessId& process) const;
  void take_progress(int rank, Peer& peer, std::uint64_t log_index, std::uint64_t spread_index);
  std::uint64_t spread_index() const;
  std::vector<SignOfLife> handle_suspicions(const std::vector<Suspicion>& suspicions);

  void review(int rank, Peer& peer);
  void update_suspects(int rank, const Peer& peer);
  void cover_for(int rank);
  void judge(int rank, Peer& peer);
  std::string describe_loss(const Monitor& monitor) const;
  void fail_calls_if_alive(int rank, Peer& peer);
  void follow_view();
  void choose_neighbours();

  /// The workers that are told when this one suspects that rank.
  std::vector<int> witnesses_of(int rank) const;
  WatchTree tree() const { return {job_}; }
  bool is_child(int rank) const;

  /// Null for a rank that is not watched because it is this worker's own, unknown or lost.
  Peer* watch_member(int rank, bool always = false);

  Scheduler& scheduler_;
  JobState& job_;
  const Declare declare_;
  Heartbeats heartbeats_;

  // By rank, those given to watch_without_tree() and not gone: whether known to be alive.
  std::map<int, bool> watched_;
  std::vector<Loss> gone_;
  std::optional<Applicant> applicant_;
  TimePoint applied_at_{};
  std::string refusal_;

  bool has_tree_ = false;
  int parent_ = -1;
  std::vector<int> children_;     // Ascending.
  std::map<int, bool> suspects_;  // By rank: whether the witnesses have been told of a proof.
  Heartbeats::Time next_ping_of_all_{};
  std::optional<Suspicion> lost_leader_;
  std::uint64_t seen_epoch_ = kFoundingIndex;
  std::uint64_t seen_resigned_term_ = 0;
  std::uint64_t reported_spread_ = 0;
  std::multiset<std::uint64_t> children_spread_;  // Each child's spread_index, in an elastic job.
};

}  // namespace rollcall::detail
