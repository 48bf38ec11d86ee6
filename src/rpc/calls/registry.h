#pragma once

#include <rollcall/function.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "rpc/calls/call.h"

// The process-wide table that ROLLCALL_REGISTER fills. Entries are never removed, and reading takes no lock.
namespace rollcall::detail {

class IncomingCall;

/// A handler whose calls wait for a turn, as those of a remote object's methods do.
class OrderedHandler : public Handler {
 public:
  using Handler::Handler;

  /// Gives a call that has not started its place, from which IncomingCall::start() will be called. False if
  /// it has none; run() will then say why.
  virtual bool enqueue(const std::shared_ptr<IncomingCall>& call) = 0;
};

struct Registration {
  std::string text;
  FunctionName name{text};
  FunctionAddress address;
  std::shared_ptr<Handler> handler;
  OrderedHandler* ordered = dynamic_cast<OrderedHandler*>(handler.get());
  bool is_credit_free = detail::is_credit_free(text);
};

/// Null if no function has a name with this hash.
const Registration* find_registration(std::uint64_t name_hash);

std::vector<const Registration*> list_registrations();

/// Throws invalid_argument if two functions were registered under one name. That cannot be said at the time,
/// which is before main().
void check_registrations();

}  // namespace rollcall::detail
