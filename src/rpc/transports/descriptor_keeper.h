#pragma once

#include <deque>
#include <functional>

#include "base/clock.h"
#include "net/loop.h"

namespace rollcall::detail {

/// Keeps a worker that talks to hundreds of others within the process's limit on descriptors. When few are
/// left, it has idle connections closed, and makes new ones wait for that. For the loop's thread.
class DescriptorKeeper {
 public:
  /// `close_idle` closes idle connections, and is told whether the last descriptors are in use. A connection
  /// that has waited for `patience`, with no progress, is tried anyway.
  DescriptorKeeper(Loop& loop, Duration patience, std::function<void(bool urgently)> close_idle);

  /// Whether one more socket may be opened or accepted now, leaving `spare` descriptors. If not, ask again
  /// soon.
  bool make_room(int spare);

  /// Resolves when a socket may be opened, or the patience has run out.
  kj::Promise<void> await_room();

  /// Queues `connect`, which opens one link and takes two descriptors for it, and runs it when there is room.
  kj::Promise<void> in_turn(std::function<kj::Promise<void>()> connect);

 private:
  int count_free(int enough);
  int surplus();
  kj::Promise<void> await_room_until(TimePoint deadline);
  void admit_next();
  void admit_some();
  kj::Promise<void> keep_admitting();

  Loop& loop_;
  const Duration patience_;
  const std::function<void(bool)> close_idle_;
  TimePoint last_closing_{};
  TimePoint full_since_ = kNever;

  // The last exact count of the descriptors that are not the library's, and when it was taken.
  int foreign_descriptors_ = 0;
  TimePoint last_count_{};

  std::deque<kj::Own<kj::PromiseFulfiller<void>>> waiting_;
  int connecting_ = 0;
  TimePoint last_admission_{};
  kj::Promise<void> admitting_ = kj::READY_NOW;
};

}  // namespace rollcall::detail
