#pragma once

#include <rollcall/store.h>

#include <mutex>
#include <set>

#include "net/endpoint.h"
#include "net/handshake.h"

namespace rollcall::detail {

/// The jobs that a server is there for. Nothing, in place of a job, stands for any. For any thread.
class JobList {
 public:
  void add(const std::optional<std::string>& job);
  void remove(const std::optional<std::string>& job);

  /// Throws join_conflict if the client names a job that is not listed.
  void admit(const Greeting& greeting) const;

 private:
  mutable std::mutex mutex_;  // Guards the jobs.
  std::multiset<std::optional<std::string>> jobs_;
};

/// A master's share in the server that this process runs on a port. The last share to go stops the server.
class Hosting {
 public:
  explicit Hosting(const TcpStoreOptions& options);
  Hosting(const Hosting&) = delete;
  ~Hosting();

  /// The host as it was given, and the port that the server has.
  const Endpoint& endpoint() const { return endpoint_; }

  /// Where this process reaches the server.
  Endpoint local_endpoint() const;

 private:
  struct Hosted;
  struct Registry;

  const std::optional<std::string> job_;
  Endpoint endpoint_;
  Hosted* hosted_ = nullptr;
};

}  // namespace rollcall::detail
