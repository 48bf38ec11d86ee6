#pragma once

#include <poll.h>
#include <sys/wait.h>

#include <csignal>

#include "conformance.h"
#include "net/connection.h"
#include "net/socket.h"
#include "support/errors.h"
#include "support/process.h"

// Servers and bare sockets for the store's tests.
namespace rollcall::test {

inline std::shared_ptr<TcpStore> host_store(TcpStoreOptions options = {}) {
  if (options.endpoint.empty()) options.endpoint = "127.0.0.1:0";
  options.is_master = true;
  return std::make_shared<TcpStore>(options);
}

/// Returns once the process has stopped.
inline void freeze(const Process& process) {
  process.signal(SIGSTOP);
  siginfo_t info{};
  ::waitid(P_PID, process.pid(), &info, WSTOPPED | WNOWAIT);
}

/// A server in another process.
struct ServerProcess : Process {
  explicit ServerProcess(std::vector<std::string> arguments = {}) : Process(command(std::move(arguments))) {}

  static std::vector<std::string> command(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), built_program("store_test_server"));
    return arguments;
  }

  const std::string endpoint = await("listening on ");
};

/// Polls, for conditions that have no event to wait on.
inline bool eventually(const std::function<bool()>& condition) {
  const detail::TimePoint deadline = detail::deadline_after(kPatience);
  while (!condition()) {
    if (detail::Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

inline bool has_pending_waits(TcpStore& store, std::uint64_t count) {
  return eventually([&] { return store.server_stats().pending_waits == count; });
}

/// A connection with blocking operations, which throw `unavailable` once it has ended.
struct BareSocket {
  static BareSocket to(const std::string& endpoint) {
    const detail::Address address = detail::resolve(detail::parse_endpoint({"endpoint", endpoint})).front();
    BareSocket socket{detail::start_connect(address)};
    socket.await(POLLOUT);
    detail::finish_connect(socket.fd(), address);
    return socket;
  }

  static BareSocket from(const detail::Fd& listener) {
    detail::wait_until_ready(listener.get(), POLLIN, detail::deadline_after(kPatience));
    return {detail::accept_from(listener.get())};
  }

  void await(short events) const {
    if (!detail::wait_until_ready(fd(), events, detail::deadline_after(kPatience))) {
      throw std::runtime_error("the socket stayed idle");
    }
  }

  void send(std::string_view bytes) const {
    while (!bytes.empty()) {
      await(POLLOUT);
      bytes.remove_prefix(detail::send_some(fd(), bytes.data(), bytes.size()));
    }
  }

  std::string receive(std::size_t count) const {
    std::string bytes(count, '\0');
    for (std::size_t got = 0; got < count; got += detail::receive_some(fd(), &bytes[got], count - got)) {
      await(POLLIN);
    }
    return bytes;
  }

  int fd() const { return connection.fd(); }

  detail::net::Connection connection;
};

inline std::string endpoint_of(const detail::Fd& listener) {
  return detail::local_address(listener.get()).endpoint().to_string();
}

}  // namespace rollcall::test
