#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "store/protocol.h"

// What a store server does with its connections, apart from all I/O. Everything here is for one thread.
namespace rollcall::detail {

/// A session's way back to its client.
class Outlet {
 public:
  virtual ~Outlet() = default;

  /// What is put here is sent soon, together with whatever else is by then.
  virtual OutputQueue& output() = 0;
};

/// One client's conversation. Destroying it ends the client's waits.
class StoreSession {
 public:
  virtual ~StoreSession() = default;

  /// Takes bytes off the input, up to the end of one request. An exception closes the connection.
  virtual void consume(std::string_view& input) = 0;
};

/// Makes the sessions of one server, and outlives them.
class StoreService {
 public:
  virtual ~StoreService() = default;
  virtual std::unique_ptr<StoreSession> open(Outlet& outlet) = 0;

  /// A session in PyTorch's protocol, past its opening bytes. Null if the service does not speak it.
  virtual std::unique_ptr<StoreSession> open_c10d(Outlet&) { return nullptr; }

  /// The server counts connections and bytes, and the sessions the rest.
  StoreStats stats;
};

/// A session in the store's own protocol.
class RequestSession : public StoreSession {
 public:
  /// A client that asks for more is answered with `overloaded`.
  static constexpr std::size_t kMostPending = 65536;

  RequestSession(Outlet& outlet, StoreStats& stats, const StoreLimits& limits)
      : outlet_(outlet), stats_(stats), reader_(limits) {}

  void consume(std::string_view& input) final;

  void reply(std::uint64_t id, const StoreReply& reply) { write_reply(outlet_.output(), id, reply); }

 protected:
  /// Replies now or later. An Error that it throws becomes the reply. Pings do not get here.
  virtual void handle(StoreRequest& request) = 0;

  static void check_room(std::size_t pending);

 private:
  Outlet& outlet_;
  StoreStats& stats_;
  StoreRequestReader reader_;
};

/// How many descriptors this process may have open.
std::uint64_t descriptor_limit();

/// A server keeps this many of them for telling clients why they cannot stay.
inline constexpr std::uint64_t kSpareDescriptors = 8;

std::string explain_descriptor_limit(std::uint64_t limit);

}  // namespace rollcall::detail
