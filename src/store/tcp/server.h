#pragma once

#include <functional>
#include <memory>

#include "base/system.h"
#include "net/handshake.h"
#include "store/core/session.h"

namespace rollcall::detail {

class Loop;

/// Accepts connections on a thread of its own, and moves bytes between them and a service's sessions.
class StoreServer {
 public:
  /// Runs on the server's thread, where the service then lives and dies.
  using MakeService = std::function<std::unique_ptr<StoreService>(Loop&)>;

  /// `admit` runs on the server's thread too.
  StoreServer(Fd listener, Credentials credentials, Handshake::Admit admit, const MakeService& make_service);

  /// Frees the port, and gives clients a moment to take the replies that they are owed.
  ~StoreServer();

  /// Runs a task on the server's thread, and waits for it.
  void run(const std::function<void()>& task);

 private:
  class Client;
  struct State;

  const std::unique_ptr<Loop> loop_;
  std::unique_ptr<State> state_;  // For the loop's thread only.
};

}  // namespace rollcall::detail
