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

PortRange parse_port_range(const Setting& setting) {
  const std::string_view text = trim(setting.value);
  const auto ends = split(text, '-');
  const auto read_port = [](std::string_view digits, int& port) {
    const char* const end = digits.data() + digits.size();
    return std::from_chars(digits.data(), end, port).ptr == end && port >= 1 && port <= 65535;
  };
  PortRange range;
  if (ends.size() > 2 || !read_port(ends.front(), range.first) || !read_port(ends.back(), range.last) ||
      range.first > range.last) {
    setting.reject("has no valid range of ports; write it as 40000-40009, with ports from 1 to 65535");
  }
  return range;
}

EndpointRange parse_endpoint_range(const Setting& setting) {
  const std::size_t colon = setting.value.rfind(':');
  if (colon == std::string::npos || setting.value.find('-', colon + 2) == std::string::npos) {
    const Endpoint endpoint = parse_endpoint(setting);
    return {endpoint.host, {endpoint.port, endpoint.port}};
  }
  const PortRange ports = parse_port_range({setting.name, setting.value.substr(colon + 1)});
  return {parse_endpoint({setting.name, concat(setting.value.substr(0, colon + 1), ports.first)}).host,
          ports};
}

}  // namespace rollcall::detail
