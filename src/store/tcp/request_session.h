#pragma once

#include "store/core/session.h"
#include "store/tcp/protocol.h"

namespace rollcall::detail {

/// A session in the store's own protocol.
class RequestSession : public StoreSession {
 public:
  /// A client that asks for more is answered with `overloaded`.
  static constexpr std::size_t kMostPending = 65536;

  RequestSession(SessionOutput& sink, StoreStats& stats, const StoreLimits& limits)
      : sink_(sink), stats_(stats), reader_(limits) {}

  void consume(std::string_view& input) final;

  void reply(std::uint64_t id, const StoreReply& reply) { write_reply(sink_.output(), id, reply); }

 protected:
  /// Replies now or later. An Error that it throws becomes the reply. Pings do not get here.
  virtual void handle(StoreRequest& request) = 0;

  static void check_room(std::size_t pending);

 private:
  SessionOutput& sink_;
  StoreStats& stats_;
  StoreRequestReader reader_;
};

/// How many descriptors this process may have open.
std::uint64_t descriptor_limit();

/// A server keeps this many of them for telling clients why they cannot stay.
inline constexpr std::uint64_t kSpareDescriptors = 8;

std::string explain_descriptor_limit(std::uint64_t limit);

}  // namespace rollcall::detail
