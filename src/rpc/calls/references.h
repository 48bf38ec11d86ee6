#pragma once

#include <rollcall/fields.h>
#include <rollcall/future.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <vector>

#include "membership/log.h"

// What calls and collectives know of the references to remote objects that their payloads contain: that the
// sender must keep an object alive until its owner has heard of the receiver. src/rpc/objects does the rest.
namespace rollcall::detail {

class ObjectProxy;

/// A reference to a remote object, as it crosses a wire.
struct ObjectAddress {
  std::int32_t owner = -1;  ///< The rank, or -1 in an empty reference.
  std::uint64_t id = 0;     ///< Its top bits are the owner's incarnation.

  auto operator<=>(const ObjectAddress&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};
ROLLCALL_FIELDS(ObjectAddress, owner, id)

/// Keeps alive the remote objects that a payload refers to. It stays on the payload's own worker. A call
/// keeps that of its arguments until the callee has answered, or the call has been refused.
struct PayloadReferences {
  virtual ~PayloadReferences() = default;

  std::vector<std::shared_ptr<ObjectProxy>> proxies;
  bool call_succeeded = false;  ///< Set when the call whose arguments these are has returned a result.
};

/// Hands references over between workers. Call it from the worker's pool.
class ReferenceTransfer {
 public:
  virtual std::vector<ObjectAddress> addresses_in(const PayloadReferences& references) const = 0;

  /// The receiver's side: adds a proxy for each address to `references`. It completes once the owners know of
  /// this worker, and so the sender may let go.
  virtual Future<void> receive(std::shared_ptr<PayloadReferences> references,
                               std::vector<ObjectAddress> addresses) = 0;

  /// The callee's side: makes the caller receive() the references in the result of one of its calls. The
  /// result may be sent when this has completed.
  virtual Future<void> send_ahead_of_result(ProcessId caller, std::uint64_t call_id,
                                            const PayloadReferences& references) = 0;

 protected:
  ~ReferenceTransfer() = default;
};

}  // namespace rollcall::detail
