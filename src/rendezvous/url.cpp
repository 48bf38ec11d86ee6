#include "rendezvous/url.h"

#include <rollcall/error.h>

#include <charconv>

#include "base/text.h"

namespace rollcall::detail {
namespace {

// A percent sign that starts no escape stands for itself, as in the IPv6 zone of [fe80::1%wlan0].
std::string decode_percents(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = text.data() + i + 1;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

// Every other error shows the URL, and so would show the password.
void reject_etcd_login(const std::string& name, std::string_view url) {
  constexpr std::string_view kEtcd = "etcd://";
  const std::string lower = to_lower(url);
  if (!lower.starts_with(kEtcd)) return;
  // A password may hold a slash, and a prefix an at sign. Only a member's address has a colon after that.
  const std::size_t at = lower.find('@');
  const bool has_login =
      at < lower.find_first_of("/?", kEtcd.size()) || lower.find(':', at) < lower.find_first_of("/?&", at);
  if (!has_login && lower.find("password=") == std::string::npos) return;
  throw Error(ErrorCode::invalid_argument,
              concat(name,
                     " must not hold a user or password, since URLs are logged; set "
                     "ROLLCALL_ETCD_USER and ROLLCALL_ETCD_PASSWORD"));
}

}  // namespace

std::optional<Setting> Url::take(const std::string& name) {
  auto entry = parameters.extract(name);
  if (!entry || entry.mapped().empty()) return std::nullopt;
  return Setting{concat(source.name, "'s ", name), std::move(entry.mapped())};
}

void Url::reject_leftovers() const {
  if (parameters.empty()) return;
  source.reject(concat("has the unknown parameter ", quote(parameters.begin()->first),
                       "; every URL takes rank, world_size, run_id and timeout"));
}

Endpoint Url::endpoint(std::string_view part) const {
  try {
    return parse_endpoint({"", std::string(part)});
  } catch (const Error& error) {
    const std::string_view text = error.what();
    source.reject(text.substr(concat('=', quote(part), ' ').size()));
  }
}

bool is_valid_scheme(std::string_view lower_case) {
  return !lower_case.empty() && lower_case[0] >= 'a' && lower_case[0] <= 'z' &&
         lower_case.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-._") == std::string_view::npos;
}

Url parse_url(const Setting& setting) {
  std::string_view text = trim(setting.value);
  reject_etcd_login(setting.name, text);
  Url url{{setting.name, std::string(text)}, "tcp", {}, {}};
  const std::size_t mark = text.find('?');
  const std::string_view query = mark == std::string_view::npos ? "" : text.substr(mark + 1);
  text = text.substr(0, mark);
  if (const std::size_t end = text.find("://"); end != std::string_view::npos) {
    url.scheme = to_lower(text.substr(0, end));
    if (!is_valid_scheme(url.scheme)) url.source.reject("has no valid scheme before '://'");
    text.remove_prefix(end + 3);
  }
  url.location = decode_percents(trim(text));
  if (!is_printable(url.location)) url.source.reject("holds a control character");
  for (const std::string_view pair : split(query, '&')) {
    if (trim(pair).empty()) continue;
    const std::size_t equals = pair.find('=');
    if (equals == std::string_view::npos) {
      url.source.reject(concat("has no value for ", quote(pair), "; write name=value"));
    }
    const std::string name = to_lower(trim(pair.substr(0, equals)));
    if (!url.parameters.emplace(name, decode_percents(trim(pair.substr(equals + 1)))).second) {
      url.source.reject(concat("gives ", quote(name), " twice"));
    }
  }
  return url;
}

}  // namespace rollcall::detail
