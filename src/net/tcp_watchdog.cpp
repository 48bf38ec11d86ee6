#include "net/tcp_watchdog.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "net/timings.h"

namespace rollcall::detail {
namespace {

constexpr int kTcpRtoMaxMs = 44;  // TCP_RTO_MAX_MS, which older headers lack. Older kernels refuse it.

// The kernel's limits for these options.
constexpr Duration kHighestRtoMax{120};
constexpr Duration kHighestUserTimeout = std::chrono::days(24);
constexpr double kHighestKeepaliveSeconds = 32767;
constexpr double kMostKeepaliveProbes = 127;

bool set_tcp_option(int fd, int name, double value) {
  const int whole = static_cast<int>(std::ceil(value));
  return ::setsockopt(fd, IPPROTO_TCP, name, &whole, sizeof whole) == 0;
}

}  // namespace

bool TcpWatchdog::start(int fd, const TcpTimeouts& timeouts) {
  timeouts_ = timeouts;
  timeouts_.unreachable = std::min(timeouts.unreachable, kHighestUserTimeout);
  const double interval = std::clamp(std::floor(timeouts.keepalive.count()), 1.0, kHighestKeepaliveSeconds);
  if (!set_tcp_option(fd, TCP_KEEPIDLE, interval)) return false;
  set_tcp_option(fd, TCP_KEEPINTVL, interval);
  set_tcp_option(fd, TCP_KEEPCNT, std::min(timeouts_.unreachable.count() / interval, kMostKeepaliveProbes));
  const int on = 1;
  ::setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  fd_ = fd;
  if (timeouts_.is_checked_irregularly) set_user_timeout(timeouts_.unreachable);
  cap_back_off(kLongestRetransmitPause);
  return true;
}

void TcpWatchdog::check() {
  if (fd_ < 0 || !has_unacknowledged_.exchange(false)) return;
  int queued = 0;
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::ioctl(fd_, SIOCOUTQ, &queued) == 0 && queued > 0 &&
      ::getsockopt(fd_, IPPROTO_TCP, TCP_INFO, &info, &size) == 0) {
    has_unacknowledged_ = true;
  }

  // Any answer resets the count of probes, even one that keeps the window closed. The kernel measures the
  // timeout from its first retransmission or probe, so setting it late loses nothing.
  const bool is_unanswered = info.tcpi_retransmits >= 2 || info.tcpi_probes >= 2;
  set_user_timeout(is_unanswered || timeouts_.is_checked_irregularly ? timeouts_.unreachable : forever);

  // The kernel probes when it cannot send: the peer's window is closed, or there is no route. Setting this
  // option again makes it try to send at once, in case the route is back.
  if (info.tcpi_probes > 0) set_tcp_option(fd_, TCP_NODELAY, 1);

  // A cap below the round trip would retransmit what is merely on its way.
  Duration cap = std::max<Duration>(kLongestRetransmitPause, 2 * std::chrono::microseconds(info.tcpi_rtt));
  // It gives up after 15 unanswered probes whatever the timeout, so the later ones have to back off after
  // all.
  constexpr int kQuickProbes = 7;
  if (info.tcpi_probes > kQuickProbes) {
    const Duration doubled(std::exp2(info.tcpi_probes - kQuickProbes));
    cap = std::max(cap, std::min(doubled, timeouts_.unreachable / 4));
  }
  cap_back_off(std::min(cap, kHighestRtoMax));
}

TimePoint TcpWatchdog::check_if_due() {
  if (fd_ < 0) return kNever;
  const TimePoint now = Clock::now();
  if (now >= next_check_) {
    check();
    next_check_ = kNever;
  }
  if (next_check_ == kNever && has_unacknowledged_) next_check_ = now + kTcpCheckInterval;
  return next_check_;
}

void TcpWatchdog::set_user_timeout(Duration timeout) {
  if (std::exchange(user_timeout_, timeout) != timeout)
    set_tcp_option(fd_, TCP_USER_TIMEOUT, 1000 * timeout.count());
}

void TcpWatchdog::cap_back_off(Duration longest) {
  if (std::exchange(back_off_cap_, longest) != longest)
    set_tcp_option(fd_, kTcpRtoMaxMs, 1000 * longest.count());
}

}  // namespace rollcall::detail
