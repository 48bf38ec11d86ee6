#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/settings.h"
#include "net/endpoint.h"

namespace rollcall::detail {

/// "scheme://location?name=value&...". A bare "host:port" has the scheme tcp.
struct Url {
  /// The whole text and where it came from, for messages.
  Setting source;
  std::string scheme;
  std::string location;

  /// The parameters that nobody has taken yet.
  std::map<std::string, std::string> parameters;

  /// Removes a parameter. An empty one counts as absent.
  std::optional<Setting> take(const std::string& name);

  /// Throws if a parameter has not been taken, as it is probably misspelt.
  void reject_leftovers() const;

  /// The location, or a part of it, as host:port. An error shows the whole URL.
  Endpoint endpoint() const { return endpoint(location); }
  Endpoint endpoint(std::string_view part) const;
};

/// Throws invalid_argument naming the setting.
Url parse_url(const Setting& setting);

bool is_valid_scheme(std::string_view lower_case);

}  // namespace rollcall::detail
