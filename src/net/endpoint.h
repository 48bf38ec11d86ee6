#pragma once

#include <string>

#include "base/settings.h"

namespace rollcall::detail {

/// A host name or numeric address, without brackets, and a port.
struct Endpoint {
  std::string host;
  int port = 0;

  /// "host:port" or "[v6]:port".
  std::string to_string() const;

  bool operator==(const Endpoint&) const = default;
};

/// Parses "host:port" or "[v6]:port". Port 0 is accepted. Throws invalid_argument naming the setting.
Endpoint parse_endpoint(const Setting& setting);

}  // namespace rollcall::detail
