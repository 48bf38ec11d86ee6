#pragma once

#include <rollcall/duration.h>
#include <rollcall/worker_info.h>

#include <functional>
#include <string>

#include "rpc/job/records.h"

namespace rollcall::detail {

/// What joining and leaving need from the control plane, at the times when the workers' own watch on each
/// other has not begun or has ended.
class Liveness {
 public:
  /// From now on this worker answers to that generation, and to no other.
  virtual void enter_generation(const std::string& generation) = 0;

  /// Whether that rank 0 is running its generation now. Blocks for at most `patience`.
  virtual bool answers(const Member& master, Duration patience) = 0;

  /// Calls `on_lost`, on another thread, if the worker dies or falls silent. Unless it is `known_alive`, it
  /// must have answered once first.
  virtual void watch(const WorkerInfo& worker, bool known_alive,
                     std::function<void(const std::string&)> on_lost) = 0;

  /// Ends every watch. No callback runs afterwards.
  virtual void end_watches() = 0;

 protected:
  ~Liveness() = default;
};

/// Ends the watches when it goes out of scope, and with them the callbacks that refer to that scope.
class WatchScope {
 public:
  explicit WatchScope(Liveness& liveness) : liveness_(liveness) {}
  WatchScope(const WatchScope&) = delete;
  ~WatchScope() { liveness_.end_watches(); }

 private:
  Liveness& liveness_;
};

}  // namespace rollcall::detail
