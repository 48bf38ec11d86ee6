#pragma once

#include <rollcall/store.h>

#include <memory>
#include <string>

namespace rollcall::detail {

/// Stands in for a store on one host, over one connection to it and on a thread of its own. Its clients are
/// TcpStores with the endpoint "unix:<name>", and the proxy's token and run id. When that connection breaks,
/// or the proxy goes, their calls fail as `unavailable` from then on. The proxy then connects again, and
/// serves new clients once it has. Meanwhile it refuses them as `overloaded`, and as `unavailable` once it
/// has given up.
class StoreProxy {
 public:
  /// First takes `name` in Linux's abstract socket namespace, and throws a SystemError with EADDRINUSE if
  /// somebody has it. Then blocks, and throws, as a TcpStore that is no master does; its own clients keep
  /// retrying meanwhile. The stop token has no effect afterwards.
  StoreProxy(const std::string& name, const TcpStoreOptions& upstream);
  ~StoreProxy();

  /// Takes no more clients, and waits until those that it has are gone. False if the time ran out first.
  bool wait_until_unused(Duration timeout);

 private:
  class Admission;
  class Service;
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace rollcall::detail
