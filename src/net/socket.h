#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/system.h"
#include "net/endpoint.h"

// Stream sockets. Every one is non-blocking and closed on exec, and failures throw SystemError.
namespace rollcall::detail {

/// An IPv4, IPv6 or Unix socket address.
struct Address {
  sockaddr_storage storage{};
  socklen_t length = sizeof(sockaddr_storage);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  /// The numeric host and the port. A Unix address gives "local" and 0.
  Endpoint endpoint() const;

  /// Whether only this host can reach it.
  bool is_loopback() const;
  bool is_wildcard() const;
};

/// The address of an endpoint whose host is numeric. Never blocks.
std::optional<Address> numeric_address(const Endpoint& endpoint);

/// Looks a host up, IPv4 first. Blocks. Throws `unavailable` if it has no address.
std::vector<Address> resolve(const Endpoint& endpoint);

/// A name in Linux's abstract namespace, which leaves no file behind.
Address unix_address(std::string_view name);

Address local_address(int fd);

/// Nothing if the connection has ended.
std::optional<Address> peer_address(int fd);

/// The other end as text, for messages. Never throws.
std::string describe_peer(int fd);

/// Binds and listens. The IPv6 wildcard accepts IPv4 too, and becomes the IPv4 one on a host without IPv6.
Fd listen_on(const Address& address);

/// Listens on the first of the endpoint's addresses that this host has.
Fd listen_on(const Endpoint& endpoint);

/// Listens on the first port of the range that is free.
Fd listen_on(const EndpointRange& range);

/// Binds a free port without listening. Nobody else is given it, and a server that sets SO_REUSEADDR can
/// listen on it.
Fd reserve_port();

/// Logs, once per process, that a port is open to other hosts without a token.
void warn_if_unprotected(int listener, std::string_view token);

/// The next waiting connection, or an empty Fd if there is none.
Fd accept_from(int listener);

/// Starts to connect. Once the socket is writable, finish_connect() tells how it went.
Fd start_connect(const Address& address);

/// A socket that connected to itself, as can happen on a free port in the ephemeral range, counts as refused.
void finish_connect(int fd, const Address& address);

/// Sleeps until one of the poll() `events` or an error is reported. False if the deadline came first.
bool wait_until_ready(int fd, short events, TimePoint deadline);

/// For sockets that stay on this host and are never encrypted, such as a launcher's; the others are a
/// net::Connection. Both return 0 if they would block, and throw `unavailable` when the connection has ended.
std::size_t receive_some(int fd, void* data, std::size_t size);
std::size_t send_some(int fd, const void* data, std::size_t size);

}  // namespace rollcall::detail
