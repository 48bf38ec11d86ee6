#pragma once

#include <atomic>

#include "base/clock.h"

namespace rollcall::detail {

struct TcpTimeouts {
  /// The connection breaks once the other host has answered nothing for about this long.
  Duration unreachable;

  /// An idle connection is probed this often, which also keeps firewalls and NATs from forgetting it. It
  /// breaks after 127 unanswered probes at the latest.
  Duration keepalive;

  /// For an owner that cannot check the watchdog all the time. A peer that reads nothing for `unreachable`
  /// then breaks the connection too, though its host answers.
  bool is_checked_irregularly = false;
};

/// Adjusts the kernel's timers for one TCP connection, to get three things that no fixed socket options give:
///
/// - The connection breaks if the other host is unreachable. TCP_USER_TIMEOUT does that, but it also runs
/// while
///   a stopped peer keeps its window closed. So it is set only while the kernel's packets go unanswered.
/// - It goes on soon after an outage. TCP_RTO_MAX_MS, since Linux 6.15, caps the back-off for that.
/// - It survives an outage that is shorter than the timeout, although the cap makes the kernel use up its
///   retries in 14 s.
///
/// Any thread may call note_send(). The rest is for one thread at a time.
class TcpWatchdog {
 public:
  /// The socket must outlive this object. False, and the watchdog does nothing, if it is not a TCP socket.
  bool start(int fd, const TcpTimeouts& timeouts);

  /// Call it after each write to the socket.
  void note_send() {
    if (!has_unacknowledged_.load(std::memory_order_relaxed)) has_unacknowledged_ = true;
  }

  /// Call it every kTcpCheckInterval. It makes no system call for an idle connection.
  void check();

  /// For an owner without a periodic timer. Returns when to call it again, which is kNever until the next
  /// write once everything has been acknowledged.
  TimePoint check_if_due();

 private:
  void set_user_timeout(Duration timeout);
  void cap_back_off(Duration longest);

  int fd_ = -1;
  TcpTimeouts timeouts_{};
  std::atomic<bool> has_unacknowledged_{false};  // It may be true though all has been acknowledged.
  TimePoint next_check_ = kNever;

  // What the socket's options are now.
  Duration user_timeout_ = forever;
  Duration back_off_cap_ = forever;
};

}  // namespace rollcall::detail
