#pragma once

#include <memory>
#include <vector>

#include "rpc/calls/link.h"
#include "rpc/control/membership_driver.h"
#include "rpc/control/settings.h"

namespace rollcall::detail {

/// Gives links their connections, on the fastest transport that opens. For the loop's thread.
///
/// A ping comes before each connection. It brings both sides' logs up to date, and it leaves the verdict on a
/// worker that does not answer to membership, so that calls fail with the right code.
class LinkOpener final : private kj::TaskSet::ErrorHandler {
 public:
  LinkOpener(std::shared_ptr<Loop> loop, const ConnectionSettings& settings, const Dialer& dialer,
             MembershipDriver& membership);

  void connect(const std::shared_ptr<Link>& link);

  /// Fails the calls that were sent on the link, once the worker has shown that it is alive.
  void reset_if_alive(const std::shared_ptr<Link>& link, const std::string& reason, bool retry_unsent);

 private:
  using Opener = kj::Promise<void> (LinkOpener::*)(const std::shared_ptr<Link>&);

  std::vector<Opener> allowed_openers() const;
  kj::Promise<void> open_first_of(std::vector<Opener> openers, const std::shared_ptr<Link>& link);
  kj::Promise<void> open_shm(const std::shared_ptr<Link>& link);
  kj::Promise<void> open_tcp(const std::shared_ptr<Link>& link);
  kj::Promise<void> open_capnp(const std::shared_ptr<Link>& link);
  PingTarget target_of(const Link& link) const;
  void taskFailed(kj::Exception&& exception) override;

  const std::shared_ptr<Loop> loop_;
  const ConnectionSettings& settings_;
  const Dialer& dialer_;
  MembershipDriver& membership_;
  kj::TaskSet tasks_{*this};
};

}  // namespace rollcall::detail
