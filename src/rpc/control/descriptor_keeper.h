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
  /// `close_idle` is told whether no descriptor at all is left. A connection waits for `patience` without any
  /// progress, and then takes its chance.
  DescriptorKeeper(Loop& loop, Duration patience, std::function<void(bool urgently)> close_idle);

  /// Whether to open or accept one more socket now, leaving `spare` descriptors. If not, ask again soon.
  bool make_room(int spare);

  /// Resolves when that is so, or the patience has run out.
  kj::Promise<void> await_room();

  /// Runs `connect`, which takes two descriptors for one link, when there is room and in its turn.
  kj::Promise<void> in_turn(std::function<kj::Promise<void>()> connect);

 private:
  /// The free descriptors, less those that are best kept free and those that connections are about to take.
  int surplus();
  kj::Promise<void> await_room_until(TimePoint deadline);
  bool admit_some();
  kj::Promise<void> keep_admitting();

  Loop& loop_;
  const Duration patience_;
  const std::function<void(bool)> close_idle_;
  TimePoint last_closing_{};
  TimePoint full_since_ = kNever;

  std::deque<kj::Own<kj::PromiseFulfiller<void>>> waiting_;
  int connecting_ = 0;
  TimePoint last_admission_{};
  kj::Promise<void> admitting_ = kj::READY_NOW;
};

}  // namespace rollcall::detail
