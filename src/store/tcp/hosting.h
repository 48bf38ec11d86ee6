#pragma once

#include <rollcall/store.h>

#include <set>

#include "base/mutex.h"
#include "net/endpoint.h"
#include "net/handshake.h"

namespace rollcall::detail {

/// The run ids of the jobs that a server admits. An entry without a value admits every job. For any thread.
class JobList {
 public:
  void add(const std::optional<std::string>& job);
  void remove(const std::optional<std::string>& job);

  /// Throws join_conflict if the client names a job that is not listed.
  void admit(const Greeting& greeting) const;

 private:
  mutable Mutex mutex_;
  std::multiset<std::optional<std::string>> jobs_ ROLLCALL_GUARDED_BY(mutex_);
};

/// Keeps this process's server on a port running, for one master. Masters that name the same port share the
/// server, which stops when the last of them is destroyed.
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
