#pragma once

#include <rollcall/store.h>

#include <memory>
#include <string_view>

#include "store/core/output_queue.h"

// What a store server does with its connections, apart from all I/O. Everything here is for one thread.
namespace rollcall::detail {

/// Where a session puts the replies to its client.
class SessionOutput {
 public:
  virtual ~SessionOutput() = default;

  /// What is put here is sent soon, together with whatever else is by then.
  virtual OutputQueue& output() = 0;
};

/// The server's state for one client. Destroying it ends the client's waits.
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
  virtual std::unique_ptr<StoreSession> open(SessionOutput& sink) = 0;

  /// A session in PyTorch's protocol, past its opening bytes. Null if the service does not speak it.
  virtual std::unique_ptr<StoreSession> open_c10d(SessionOutput&) { return nullptr; }

  /// The server counts connections and bytes, and the sessions the rest.
  StoreStats stats;
};

}  // namespace rollcall::detail
