#pragma once

#include <rollcall/store.h>

#include <functional>
#include <optional>

#include "base/retry.h"
#include "net/connection.h"
#include "net/socket.h"
#include "store/core/interruptible_poll.h"
#include "store/core/timings.h"

namespace rollcall::detail {

/// How an endpoint names a socket in Linux's abstract namespace, which is where a proxy listens.
inline constexpr std::string_view kUnixScheme = "unix:";

/// A connection to a store that has been through its first exchange.
struct DialedStore {
  net::Connection connection;
  Address address;  ///< The one of the endpoint's addresses that answered.
};

/// The timeouts of a client's connection. Only a pending call checks its watchdog.
inline TcpTimeouts store_client_timeouts(Duration silence_timeout) {
  return {store_unreachable_timeout(silence_timeout), store_keepalive_interval(silence_timeout), true};
}

/// Connects to a store's server, which may not have started yet. Each object is for one connection.
class StoreDialer {
 public:
  struct Options {
    std::string endpoint;
    std::string_view kind;  ///< What should be there, as in "not a rollcall store".
    Duration timeout;
    Duration silence_timeout;
    std::stop_token stop;
    std::string_view hint{};  ///< Added to the error that says that nothing listens there.

    /// Where an earlier connection found the server. If it is set, there is just one attempt, at that
    /// address.
    std::optional<Address> redial{};
  };

  /// Runs the first exchange on a new connection. A SystemError, or `overloaded`, makes the dialer try again.
  using Greet = std::function<void(net::Connection&)>;

  explicit StoreDialer(Options options);

  /// Throws invalid_argument, `timeout`, `cancelled`, or what `greet` throws. A redial throws as
  /// redial_store() does.
  DialedStore connect(const Greet& greet);

  /// For `greet`. These block, and give up on a server that says nothing.
  void start_tls(net::Connection& connection, std::string_view token);
  void send(net::Connection& connection, std::string_view bytes);
  std::string receive(net::Connection& connection, std::size_t most);

  /// The error for when some other program holds the port.
  Error wrong_program(std::string_view evidence, ErrorCode code = ErrorCode::unavailable) const;

 private:
  std::vector<Address> addresses();
  std::optional<DialedStore> attempt(const Address& address, const Greet& greet);
  TimePoint step_deadline() const;
  bool await(int fd, short events, TimePoint until);
  void await_answer(int fd, short events);

  const Options options_;
  const TimePoint deadline_;
  Retry retry_;
  std::string last_failure_;
  InterruptiblePoll poll_;
};

}  // namespace rollcall::detail
