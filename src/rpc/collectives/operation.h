#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "rpc/collectives/mailbox.h"
#include "rpc/collectives/reduce.h"
#include "rpc/exec/trace_format.h"

namespace rollcall::detail {

/// What one member wants of a collective. With nothing but a description, it is a barrier.
struct CollectiveRequest {
  /// "all_reduce (the sum of 12 f32)". The members' must be equal.
  std::string description;

  /// What is wrong with this member's arguments. It takes part all the same, so that the others hear of it.
  std::optional<Error> fault{};

  /// The array that is reduced, or that a broadcast overwrites.
  std::optional<std::span<std::byte>> array{};
  std::shared_ptr<const void> array_owner{};  ///< If set, it is kept for as long as the array is in use.
  std::optional<Reduction> reduction{};

  /// Whether this member has a value for the others. That is the array if there is one, and otherwise
  /// `value`, which is flat.
  bool contributes = false;
  Payload value{};
};

/// One member's part in one collective. It runs on the pool, one step at a time, and holds no thread between.
/// A caller that is going to block runs the first steps itself, for as long as the other members keep up.
///
/// First the members send messages up and down a tree, whose shape does not depend on what they have asked
/// for. That finds any disagreement between them, and carries small data. Large data then goes round a ring,
/// in pieces.
class Operation final : public FutureState, public std::enable_shared_from_this<Operation> {
 public:
  /// `mailbox` keeps its worker alive.
  Operation(std::shared_ptr<Mailbox> mailbox, std::shared_ptr<const GroupMembers> members,
            CollectiveRequest&& request);
  ~Operation() override { report_if_unobserved(); }

  /// Takes the group's next number. The state is done once the request's memory is no longer in use.
  void start(bool caller_waits);

  /// Blocks until then. Throws the failure.
  void finish();

  /// After a success without an array: the contributed values, in rank order.
  std::vector<Payload>& values() { return values_; }

  void cancel() override;
  std::shared_ptr<Pool> home() const override { return pool_; }

 private:
  using Blocks = std::vector<std::span<std::byte>>;  // By the position that each starts from.

  // All members must agree on these.
  static constexpr std::size_t kLargestInTree = std::size_t{64} << 10;
  static constexpr std::uint64_t kOpeningSlot = 0, kClosingSlot = 2, kRingDoneSlot = 4, kFirstPieceSlot = 8;

  std::shared_ptr<Pool> describe(Awaited& awaited) override;

  /// How far an exchange over the tree has come.
  struct Exchange {
    std::uint64_t slot = 0;
    CollectiveMessage message{};
    int children_heard = 0;
    bool has_told_parent = false;
    bool is_complete = false;
  };

  /// In a catch block: what the collective fails with.
  Error current_failure();

  /// The first exchange, which it begins if that has not been done.
  Exchange& opening();

  /// False if the pool must go on with it.
  bool try_to_finish_on_this_thread();

  Future<void> run();
  Blocks unpack(const CollectiveMessage& outcome);
  bool reduces_in_tree() const;

  // The tree, in operation_tree.cpp.

  Future<void> exchange_over_tree(Exchange& exchange);
  void advance_without_calls(Exchange& exchange);
  void hear_child(Exchange& exchange, int rank, CollectiveMessage message);
  void tell_parent(Exchange& exchange);
  void hear_parent(Exchange& exchange, CollectiveMessage message);
  void tell_children(Exchange& exchange);

  /// Two members need no tree. Each takes the other for its parent and merges both messages itself, so the
  /// messages cross instead of following each other.
  bool is_pair() const { return members_->size() == 2; }

  int parent_rank() const;  ///< -1 for the root.
  std::pair<int, int> child_positions() const;

  CollectiveMessage make_first_message() const;
  void merge(CollectiveMessage& into, int into_rank, CollectiveMessage&& from, int rank) const;

  // The ring, in operation_ring.cpp.

  Future<void> run_ring(Blocks blocks);
  Buffer<std::byte> add_piece(std::span<std::byte> own, const Buffer<std::byte>& received, std::int64_t hop);

  /// A piece of the application's array, which counts as in use for as long as the result lives.
  Buffer<std::byte> borrow(std::span<std::byte> piece) const;

  // What both use.

  static Error error_in(const CollectiveFailure& failure);
  static void check_message(bool is_as_expected);
  static void copy_bytes(std::span<const std::byte> from, std::span<std::byte> to);

  int rank_at(std::int64_t position) const;
  void offer(int taker, std::uint64_t slot, CollectiveMessage message);
  Future<CollectiveMessage> take(int rank, std::uint64_t slot);
  Future<CollectiveMessage> take_watched(int rank, std::uint64_t slot);

  /// Notes what is about to be awaited, so that interrupt() can end the wait.
  const Future<CollectiveMessage>& awaiting(int rank, const Future<CollectiveMessage>& message);
  void interrupt(const Error& cause);
  void trace(TraceEvent::Edge edge) const;
  void end(std::optional<Error> failure);

  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<const GroupMembers> members_;
  const bool borrows_array_;  // Whether only the caller keeps the request's array alive.

  // These belong to the step that is running.
  std::shared_ptr<Mailbox> mailbox_;
  CollectiveRequest request_;
  CollectiveId id_;
  bool caller_waits_ = false;
  std::optional<Exchange> opening_;
  std::vector<Payload> values_;
  std::vector<Future<CollectiveMessage>> watched_takes_;
  std::vector<Future<CollectiveMessage>> ring_takes_;  // The few that are open, oldest first.

  // Every message that points into the application's array shares this. When the last copy goes, the array is
  // no longer in use, and the deleter completes the future with outcome_.
  std::shared_ptr<const void> array_in_use_;
  std::exception_ptr outcome_;

  Mutex wait_mutex_;
  std::optional<Error> interruption_ ROLLCALL_GUARDED_BY(wait_mutex_);
  Future<CollectiveMessage> awaited_ ROLLCALL_GUARDED_BY(wait_mutex_);
  int awaited_rank_ ROLLCALL_GUARDED_BY(wait_mutex_) = -1;
};

}  // namespace rollcall::detail
