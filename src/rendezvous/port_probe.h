#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/socket.h"

namespace rollcall::detail {

/// Finds out which of some endpoints take connections. It dials all their addresses at once, so one that
/// drops packets delays no other. For one thread.
class PortProbe {
 public:
  /// Blocks to look names up.
  explicit PortProbe(const std::vector<Endpoint>& endpoints);

  /// The next endpoint to connect, and the earliest in the list if several have. Nothing once all have been
  /// given or have failed, or at the deadline.
  std::optional<Endpoint> next_listening(TimePoint deadline);

  /// Why the endpoints that were not given have failed so far, as `unavailable`.
  Error failure() const;

 private:
  struct Attempt {
    Endpoint endpoint;
    Address address;
    Fd socket;
  };

  std::vector<Attempt> attempts_;
  std::vector<std::string> problems_;
};

}  // namespace rollcall::detail
