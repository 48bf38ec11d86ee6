#include "net/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "base/log.h"

namespace rollcall::detail {
namespace {

void set_option(int fd, int level, int name, int value) {
  ::setsockopt(fd, level, name, &value, sizeof value);
}

Fd open_socket(const Address& address) {
  return checked_fd(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                    "cannot open a socket");
}

int look_up(const Endpoint& endpoint, int flags, std::vector<Address>& addresses) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = flags | AI_NUMERICSERV;
  addrinfo* list = nullptr;
  const int status =
      ::getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &list);
  if (status != 0) return status;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    Address& address = addresses.emplace_back();
    address.length = entry->ai_addrlen;
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
  }
  ::freeaddrinfo(list);
  return 0;
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Endpoint Address::endpoint() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (storage.ss_family == AF_UNIX || ::getnameinfo(get(), length, host.data(), host.size(), port.data(),
                                                    port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {"local", 0};
  }
  constexpr std::string_view kMappedIpv4 = "::ffff:";
  std::string_view name = host.data();
  if (name.starts_with(kMappedIpv4) && name.find('.') != std::string_view::npos) {
    name.remove_prefix(kMappedIpv4.size());
  }
  return {std::string(name), std::stoi(port.data())};
}

bool Address::is_loopback() const {
  const std::string host = endpoint().host;
  return storage.ss_family == AF_UNIX || host.starts_with("127.") || host == "::1";
}

bool Address::is_wildcard() const {
  const std::string host = endpoint().host;
  return host == "0.0.0.0" || host == "::";
}

std::optional<Address> numeric_address(const Endpoint& endpoint) {
  std::vector<Address> addresses;
  if (look_up(endpoint, AI_NUMERICHOST, addresses) != 0) return std::nullopt;
  return addresses.front();
}

std::vector<Address> resolve(const Endpoint& endpoint) {
  std::vector<Address> addresses;
  const int status = look_up(endpoint, 0, addresses);
  if (status != 0) {
    const int number = errno;
    const std::string action = concat("cannot resolve ", quote(endpoint.host));
    if (status == EAI_SYSTEM) throw SystemError(action, number);
    throw Error(ErrorCode::unavailable, concat(action, ": ", ::gai_strerror(status)));
  }
  std::stable_partition(addresses.begin(), addresses.end(),
                        [](const Address& address) { return address.storage.ss_family == AF_INET; });
  return addresses;
}

Address unix_address(std::string_view name) {
  sockaddr_un local{};
  local.sun_family = AF_UNIX;
  const std::size_t size = name.copy(local.sun_path + 1, sizeof local.sun_path - 1);
  Address address;
  address.length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size);
  std::memcpy(&address.storage, &local, sizeof local);
  return address;
}

Address local_address(int fd) {
  Address address;
  if (::getsockname(fd, address.get(), &address.length) != 0)
    throw SystemError("cannot read a socket's address");
  return address;
}

std::optional<Address> peer_address(int fd) {
  Address address;
  if (::getpeername(fd, address.get(), &address.length) != 0) return std::nullopt;
  return address;
}

std::string describe_peer(int fd) {
  const std::optional<Address> address = peer_address(fd);
  if (!address) return "a peer that has gone";
  return address->storage.ss_family == AF_UNIX ? "a local process" : address->endpoint().to_string();
}

Fd listen_on(const Address& address) {
  const bool dual_stack = address.storage.ss_family == AF_INET6 && address.is_wildcard();
  Fd fd;
  try {
    fd = open_socket(address);
  } catch (const SystemError& error) {
    if (!dual_stack || error.number() != EAFNOSUPPORT) throw;
    return listen_on(Endpoint{"0.0.0.0", address.endpoint().port});
  }
  if (dual_stack) set_option(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  constexpr int kBacklog = 65535;  // The kernel lowers it to net.core.somaxconn.
  if (::bind(fd.get(), address.get(), address.length) != 0 || ::listen(fd.get(), kBacklog) != 0) {
    const int number = errno;
    throw SystemError(concat("cannot listen on ", address.endpoint().to_string(),
                             number == EADDRINUSE ? ", the port is taken" : ""),
                      number);
  }
  return fd;
}

Fd listen_on(const Endpoint& endpoint) {
  const std::vector<Address> addresses = resolve(endpoint);
  for (std::size_t i = 0;; ++i) {
    try {
      return listen_on(addresses[i]);
    } catch (const SystemError& error) {
      if (error.number() == EADDRINUSE || i + 1 == addresses.size()) throw;
    }
  }
}

Fd listen_on(const EndpointRange& range) {
  for (int port = range.ports.first;; ++port) {
    try {
      return listen_on(Endpoint{range.host, port});
    } catch (const SystemError& error) {
      if (error.number() != EADDRINUSE || range.ports.first == range.ports.last) throw;
      if (port < range.ports.last) continue;
      throw SystemError(concat("cannot listen on ", Endpoint{range.host, range.ports.first}.to_string(), '-',
                               port, ", every port of the range is taken; each worker of a host needs one"),
                        EADDRINUSE);
    }
  }
}

Fd reserve_port() {
  const Address any = resolve({"0.0.0.0", 0}).front();
  Fd fd = open_socket(any);
  set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (::bind(fd.get(), any.get(), any.length) != 0) throw SystemError("cannot reserve a port");
  return fd;
}

void warn_if_unprotected(int listener, std::string_view token) {
  static std::atomic<bool> warned{false};
  const Address address = local_address(listener);
  if (!token.empty() || address.is_loopback() || warned.exchange(true)) return;
  log_warn("listening on ", address.endpoint().to_string(),
           " without a token: anyone who can reach this host can use the job; set ROLLCALL_TOKEN");
}

Fd accept_from(int listener) {
  for (;;) {
    Fd fd(::accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd) {
      set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
      return fd;
    }
    if (errno == EAGAIN) return fd;
    if (errno != EINTR && errno != ECONNABORTED) throw SystemError("cannot accept a connection");
  }
}

Fd start_connect(const Address& address) {
  Fd fd = open_socket(address);
  set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  // Lets a server that starts later bind the port which this socket happened to be given.
  set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (::connect(fd.get(), address.get(), address.length) != 0 && errno != EINPROGRESS) {
    const int number = errno;
    throw SystemError(concat("cannot connect to ", address.endpoint().to_string()), number);
  }
  return fd;
}

void finish_connect(int fd, const Address& address) {
  int number = 0;
  socklen_t size = sizeof number;
  if (::getsockopt(fd, SOL_SOCKET, SO_ERROR, &number, &size) != 0) number = errno;
  if (number == 0 && address.storage.ss_family != AF_UNIX &&
      local_address(fd).endpoint().to_string() == describe_peer(fd)) {
    const linger reset{1, 0};  // Frees the port at once.
    ::setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    number = ECONNREFUSED;
  }
  if (number != 0) throw SystemError(concat("cannot connect to ", address.endpoint().to_string()), number);
}

bool wait_until_ready(int fd, short events, TimePoint deadline) {
  for (;;) {
    const auto left = std::max<std::chrono::nanoseconds>(deadline - Clock::now(), {}).count();
    const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
    pollfd entry{fd, events, 0};
    const int ready = ::ppoll(&entry, 1, deadline == kNever ? nullptr : &timeout, nullptr);
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) throw SystemError("cannot wait for a socket");
  }
}

std::size_t receive_some(int fd, void* data, std::size_t size) {
  const ssize_t got = ::recv(fd, data, size, MSG_DONTWAIT);
  if (got > 0) return static_cast<std::size_t>(got);
  if (got == 0) throw SystemError("the connection closed", ECONNRESET);
  if (would_block()) return 0;
  throw SystemError("the connection broke");
}

std::size_t send_some(int fd, const void* data, std::size_t size) {
  const ssize_t sent = ::send(fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent >= 0) return static_cast<std::size_t>(sent);
  if (would_block()) return 0;
  throw SystemError("the connection broke");
}

}  // namespace rollcall::detail
