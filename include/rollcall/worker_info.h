#pragma once

#include <rollcall/duration.h>

#include <algorithm>
#include <chrono>
#include <compare>
#include <concepts>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace rollcall {

/// Who a worker is and where the others reach it.
struct WorkerInfo {
  std::string name{};
  int rank = 0;
  std::string ip{};
  int port = 0;

  auto operator<=>(const WorkerInfo&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

/// Prints {name: worker1, rank: 1, ip: 127.0.0.1, port: 40123}.
std::ostream& operator<<(std::ostream& out, const WorkerInfo& info);

/// The worker that a call goes to, by name, rank or WorkerInfo, and how long the call may take.
class Target {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  Target(std::string name) : name_(std::move(name)) {}
  Target(std::string_view name) : name_(name) {}
  Target(const char* name) : name_(name) {}
  Target(const WorkerInfo& worker) : name_(worker.name) {}
  template <std::integral Rank>
  Target(Rank rank) : rank_(static_cast<long long>(rank)) {}

  /// A copy whose calls each fail as `timeout` this long after they were made.
  [[nodiscard]] Target timeout(Duration timeout) const {
    Target copy = *this;
    copy.timeout_ = timeout;
    return copy;
  }

  /// A copy whose calls fail as `timeout` at this time. With a timeout as well, the earlier one holds.
  [[nodiscard]] Target deadline(TimePoint deadline) const {
    Target copy = *this;
    copy.deadline_ = deadline;
    return copy;
  }

  /// The same for a time on another clock, or in other units.
  template <class Clock, class Units>
  [[nodiscard]] Target deadline(std::chrono::time_point<Clock, Units> time) const {
    const Duration left = Duration(time.time_since_epoch()) - Duration(Clock::now().time_since_epoch());
    if (left > std::chrono::years(100)) return deadline(TimePoint::max());
    return deadline(TimePoint::clock::now() +
                    std::chrono::ceil<TimePoint::duration>(std::max(left, Duration(0))));
  }

  /// A copy whose calls do not inherit the deadline of the handler that makes them.
  [[nodiscard]] Target detached() const {
    Target copy = *this;
    copy.is_detached_ = true;
    return copy;
  }

  /// The rank, if the worker was given by rank; otherwise name() says who it is.
  const std::optional<long long>& rank() const { return rank_; }
  const std::string& name() const { return name_; }
  Duration timeout() const { return timeout_; }
  TimePoint deadline() const { return deadline_; }
  bool is_detached() const { return is_detached_; }

 private:
  std::string name_;
  std::optional<long long> rank_;
  Duration timeout_ = forever;
  TimePoint deadline_ = TimePoint::max();
  bool is_detached_ = false;
};

/// Starts a target with a time limit: `to("ps").timeout(5s)`.
inline Target to(Target worker) { return worker; }

}  // namespace rollcall
