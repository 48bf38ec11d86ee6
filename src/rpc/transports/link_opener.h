#pragma once

#include <memory>
#include <vector>

#include "rpc/calls/link.h"
#include "rpc/transports/connection_settings.h"
#include "rpc/transports/dialer.h"
#include "schema/worker.capnp.h"

namespace rollcall::detail {

/// What opening a link needs from membership. For the loop's thread.
class PeerChecker {
 public:
  /// Resolves to whether the worker answers a new ping. If it does not, its link has been closed or reset.
  virtual kj::Promise<bool> check(int rank) = 0;

  /// The worker's control connection, just after it has passed check().
  virtual wire::Worker::Client client(int rank) = 0;

  /// Null until the table has come.
  virtual const std::shared_ptr<const View>& view() const = 0;

 protected:
  ~PeerChecker() = default;
};

/// Gives links their connections, on the fastest transport that opens. For the loop's thread.
///
/// A ping comes before each connection. It brings both sides' logs up to date, and it leaves the verdict on a
/// worker that does not answer to membership, so that calls fail with the right code.
class LinkOpener final : private kj::TaskSet::ErrorHandler {
 public:
  LinkOpener(std::shared_ptr<Loop> loop, const ConnectionSettings& settings, const Dialer& dialer,
             PeerChecker& membership);

  void connect(const std::shared_ptr<Link>& link);

  /// Fails the calls that were sent on the link, once the worker has shown that it is alive.
  void reset_if_alive(const std::shared_ptr<Link>& link, const std::string& reason, bool retry_unsent);

 private:
  using Opener = kj::Promise<void> (LinkOpener::*)(const std::shared_ptr<Link>&);

  std::vector<Opener> allowed_openers() const;
  kj::Promise<void> check_and_open(const std::vector<Opener>& openers, const std::shared_ptr<Link>& link,
                                   int retries);
  kj::Promise<void> open_first_of(std::vector<Opener> openers, const std::shared_ptr<Link>& link,
                                  int retries);
  kj::Promise<void> open_shm(const std::shared_ptr<Link>& link);
  kj::Promise<void> open_tcp(const std::shared_ptr<Link>& link);
  kj::Promise<void> open_capnp(const std::shared_ptr<Link>& link);
  PingTarget target_of(const Link& link) const;
  void taskFailed(kj::Exception&& exception) override;

  const std::shared_ptr<Loop> loop_;
  const ConnectionSettings& settings_;
  const Dialer& dialer_;
  PeerChecker& membership_;
  kj::TaskSet tasks_{*this};
};

}  // namespace rollcall::detail
