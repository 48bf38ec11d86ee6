#include "net/endpoint.h"

#include <charconv>

#include "base/text.h"

namespace rollcall::detail {

std::string Endpoint::to_string() const {
  return host.find(':') == std::string::npos ? concat(host, ':', port) : concat('[', host, "]:", port);
}

Endpoint parse_endpoint(const Setting& setting) {
  std::string_view text = trim(setting.value);
  if (text.ends_with('/')) text.remove_suffix(1);
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon + 1 == text.size() || text.ends_with(']')) {
    setting.reject("has no port; write it as host:port, such as 127.0.0.1:29500");
  }
  std::string_view host = text.substr(0, colon);
  const std::string_view port = text.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos &&
             host.find_first_of("[]/") == std::string_view::npos) {
    setting.reject(
        concat("needs brackets around an IPv6 address, as in [", escape(host), "]:", escape(port)));
  }
  if (host.empty() || host.find_first_of("[]/?@, ") != std::string_view::npos || !is_printable(host)) {
    setting.reject("has no valid host; write it as host:port, such as 127.0.0.1:29500");
  }
  Endpoint endpoint{std::string(host), 0};
  const auto [end, error] = std::from_chars(port.data(), port.data() + port.size(), endpoint.port);
  if (error != std::errc() || end != port.data() + port.size() || endpoint.port < 0 ||
      endpoint.port > 65535) {
    setting.reject("has no valid port; a port is a number from 0 to 65535");
  }
  return endpoint;
}

}  // namespace rollcall::detail
