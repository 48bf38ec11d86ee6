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

struct PortRange {
  int first = 0;
  int last = 0;
};

/// Parses "40000" or "40000-40009". Throws invalid_argument naming the setting.
PortRange parse_port_range(const Setting& setting);

/// An endpoint whose port may be any of a range.
struct EndpointRange {
  std::string host;
  PortRange ports;
};

/// As parse_endpoint(), and also "host:40000-40009".
EndpointRange parse_endpoint_range(const Setting& setting);

}  // namespace rollcall::detail
