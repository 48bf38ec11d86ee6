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
/// worker that does not answer to membership, so that calls fail with the right code. The links must
/// outlive it.
class LinkOpener final : private kj::TaskSet::ErrorHandler {
 public:
  LinkOpener(std::shared_ptr<Loop> loop, const ConnectionSettings& settings, const Dialer& dialer,
             PeerChecker& membership);

  void connect(Callee callee);

  /// Fails the calls that were sent on the link, once the worker has shown that it is alive.
  void reset_if_alive(Callee callee, const std::string& reason, bool retry_unsent);

 private:
  using Opener = kj::Promise<void> (LinkOpener::*)(Callee);

  std::vector<Opener> allowed_openers() const;
  kj::Promise<void> check_and_open(const std::vector<Opener>& openers, Callee callee, int retries);
  kj::Promise<void> open_first_of(std::vector<Opener> openers, Callee callee, int retries);
  kj::Promise<void> open_shm(Callee callee);
  kj::Promise<void> open_tcp(Callee callee);
  kj::Promise<void> open_capnp(Callee callee);
  PingTarget target_of(Callee callee) const;

  /// If not, the link has been closed, and may be its successor's by now.
  bool is_alive(Callee callee) const;

  void taskFailed(kj::Exception&& exception) override;

  const std::shared_ptr<Loop> loop_;
  const ConnectionSettings& settings_;
  const Dialer& dialer_;
  PeerChecker& membership_;
  kj::TaskSet tasks_{*this};
};

}  // namespace rollcall::detail
