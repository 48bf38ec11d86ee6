#pragma once

#include <rollcall/store.h>

#include <functional>

#include "base/wait.h"
#include "net/socket.h"
#include "store/alarm.h"

namespace rollcall::detail {

/// How an endpoint names a socket in Linux's abstract namespace, which is where a proxy listens.
inline constexpr std::string_view kUnixScheme = "unix:";

/// Keeps trying to reach a server that may not have started yet.
class StoreDialer {
 public:
  struct Options {
    std::string endpoint;
    std::string_view kind;  ///< What should be there, as in "not a rollcall store".
    Duration timeout;
    Duration silence_timeout;
    std::stop_token stop;
    std::string_view hint{};  ///< Added to the news that nothing listens there.
  };

  /// Runs the first exchange on a new connection. A SystemError, or `overloaded`, makes the dialer try again.
  using Greet = std::function<void(int fd)>;

  explicit StoreDialer(Options options);

  /// Throws invalid_argument, `timeout`, `cancelled`, or what `greet` throws.
  Fd connect(const Greet& greet);

  /// For `greet`. Both block, and give up on a server that says nothing.
  void send(int fd, std::string_view bytes);
  std::string receive(int fd, std::size_t most);

  /// The error for when some other program holds the port.
  Error stranger(std::string_view evidence, ErrorCode code = ErrorCode::unavailable) const;

 private:
  std::vector<Address> addresses();
  Fd attempt(const Address& address, const Greet& greet);
  bool await(int fd, short events, TimePoint until);
  void await_answer(int fd, short events);

  const Options options_;
  const TimePoint start_ = Clock::now();
  const TimePoint deadline_;
  BlockingWait wait_;
  std::string obstacle_;  // Why the last attempt failed.
  StoreAlarm alarm_;
};

/// A connection to a rollcall store that has been through the handshake. Throws as TcpStore's constructor
/// does.
Fd dial_store(const TcpStoreOptions& options);

}  // namespace rollcall::detail
