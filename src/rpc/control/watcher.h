#pragma once

#include <map>
#include <optional>
#include <set>

#include "rpc/calls/links.h"
#include "rpc/control/watch.h"
#include "rpc/job/losses.h"

namespace rollcall::detail {

/// Decides, with the other workers, who is lost. For the loop's thread.
///
/// A worker watches its parent and children in a tree under rank 0, and any worker that owes it an answer. It
/// takes its doubts to rank 0, which looks for itself, takes over the suspect's children, and alone declares
/// a loss. Pings carry that along the tree. Only once rank 0 is lost does a worker go by its own verdicts.
class Watcher final : private Watch::Observer, private kj::TaskSet::ErrorHandler {
 public:
  Watcher(const Dialer& dialer, Duration timeout, const Roster& roster, Losses& losses, Links& links);

  /// Resolves to whether the worker answers a new ping. If it does not, its link is dealt with here: the
  /// worker ends up lost, or else the link is reset.
  kj::Promise<bool> check(int rank);

  /// For a worker that has just passed check().
  wire::Worker::Client client(int rank);

  /// Keeps a promise going for as long as this watcher lives.
  void add_task(kj::Promise<void> task) { tasks_.add(kj::mv(task)); }

  bool always_watches(int rank) const { return always_watched_.contains(rank); }

  /// Closes the connection to a worker whose link is idle, unless it is always watched.
  void drop_watch(int rank);

  /// Call for every loss, in a turn of its own.
  void note_loss(int rank);

  /// Resolves once the workers below this one have heard of every loss so far, and of `farewell`.
  kj::Promise<void> spread_losses(const std::optional<Loss>& farewell);

  // What other workers ask.
  void take_news(capnp::List<wire::Loss>::Reader losses);
  kj::Promise<void> look_into(int rank, Duration silence);

 private:
  bool is_interested(int rank) override;
  void fill_ping(wire::Worker::PingParams::Builder ping) override;
  void on_answer(int rank, wire::Worker::PingResults::Reader answer) override;
  void on_doubt(int rank, Duration silence) override;
  void on_gone(int rank, const std::string& reason, Duration silence) override;
  void on_cannot_look(int rank, const Error& cause) override;
  void taskFailed(kj::Exception&& exception) override;

  bool is_watchable(int rank) const;
  std::vector<int> children_of(int rank) const;
  Watch& watch_of(int rank);
  void keep_watching(int rank, Duration silence);
  void reset_link(int rank, const std::string& reason);
  void cover_for(int rank, Duration silence);
  kj::Promise<void> tell_of_suspect(int listener, int suspect, Duration silence);

  const Dialer dialer_;
  const Duration timeout_;
  const Roster& roster_;
  const int own_rank_;
  Losses& losses_;
  Links& links_;
  std::optional<Loss> farewell_;
  std::set<int> always_watched_;
  std::set<int> being_judged_;  // Found gone, and waiting for rank 0's word.
  std::map<int, kj::Own<Watch>> watches_;
  kj::TaskSet tasks_{*this};
};

}  // namespace rollcall::detail
