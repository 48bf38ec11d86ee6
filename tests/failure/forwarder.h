#pragma once

#include <poll.h>

#include <array>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cluster.h"
#include "net/socket.h"

namespace rollcall::test {

/// Passes connections on to a port on loopback, and records what goes by in both directions.
class Forwarder {
 public:
  explicit Forwarder(int target) : target_(target) {}
  Forwarder(const Forwarder&) = delete;
  ~Forwarder() {
    stop_.ring();
    thread_.join();
  }

  std::string endpoint() const { return detail::local_address(listener_.get()).endpoint().to_string(); }

  std::string traffic() const {
    const std::lock_guard lock(mutex_);
    return traffic_;
  }

 private:
  void run() {
    std::vector<std::array<detail::Fd, 2>> pairs;
    for (;;) {
      std::vector<pollfd> sources{{stop_.fd(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
      for (const auto& pair : pairs) {
        for (const detail::Fd& end : pair) sources.push_back({end.get(), POLLIN, 0});
      }
      ::poll(sources.data(), sources.size(), -1);
      if (sources[0].revents != 0) return;
      std::erase_if(pairs,
                    [this](const auto& pair) { return !pass(pair[0], pair[1]) || !pass(pair[1], pair[0]); });
      try {
        if (detail::Fd client = detail::accept_from(listener_.get())) {
          detail::Fd server = connect_to(target_);
          pairs.push_back({std::move(client), std::move(server)});
        }
      } catch (const Error&) {
        // The target is down, which the client sees as a closed connection.
      }
    }
  }

  bool pass(const detail::Fd& from, const detail::Fd& to) {
    try {
      std::array<char, 4096> buffer{};
      const std::size_t got = detail::receive_some(from.get(), buffer.data(), buffer.size());
      for (std::size_t sent = 0; sent < got;)
        sent += detail::send_some(to.get(), buffer.data() + sent, got - sent);
      const std::lock_guard lock(mutex_);
      traffic_.append(buffer.data(), got);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  const int target_;
  const detail::Fd listener_ = detail::listen_on(detail::Endpoint{"127.0.0.1", 0});
  const detail::Doorbell stop_;
  mutable std::mutex mutex_;  // Guards the traffic.
  std::string traffic_;
  std::thread thread_{[this] { run(); }};
};

/// One fixed port for a worker, which the others reach only through a forwarder.
struct ForwardedPort {
  Environment variables() const {
    return {{"ROLLCALL_WORKER_ENDPOINT", port.endpoint()}, {"ROLLCALL_ADVERTISE", forwarder.endpoint()}};
  }

  ReservedPort port;
  Forwarder forwarder{port.port()};
};

}  // namespace rollcall::test
