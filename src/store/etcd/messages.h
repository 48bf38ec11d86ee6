#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The JSON of etcd's v3 gateway, without any I/O.
namespace rollcall::detail {

struct EtcdPair {
  std::string key;
  std::string value;
  std::int64_t revision = 0;  ///< Of its last write.
  std::int64_t version = 0;   ///< How often it has been written.
};

/// Any reply, or one object of a watch's stream. Those of a transaction's parts are merged.
struct EtcdAnswer {
  int error_code = 0;  ///< gRPC's; 0 for success.
  std::string error{};
  std::int64_t revision = 0;
  bool succeeded = false;
  std::vector<EtcdPair> pairs{};  ///< Read, or reported by a watch.
  std::int64_t count = 0;
  std::int64_t deleted = 0;
  std::int64_t ttl = 0;
  bool watch_created = false;
  bool watch_cancelled = false;
  std::string token{};  ///< In the answer to a login.
};

/// Nothing if the text is not something that etcd would say.
std::optional<EtcdAnswer> parse_etcd_answer(std::string_view text);

/// Bytes as a JSON string of base64.
std::string etcd_bytes(std::string_view bytes);

/// The "key" and "range_end" members that cover the keys with this prefix, which must hold a slash.
std::string etcd_prefix_members(std::string prefix);

/// The body of a request to /v3/auth/authenticate. Throws invalid_argument unless both are UTF-8.
std::string etcd_login(const std::string& user, const std::string& password);

// The parts of a transaction. A revision of 0 is the latest, and a lease of 0 is none.
std::string etcd_read(std::string_view key, bool with_value = true, std::int64_t revision = 0);
std::string etcd_put(std::string_view key, std::string_view value, std::int64_t lease);
std::string etcd_delete(std::string_view key);
std::string etcd_revision_is(std::string_view key, std::int64_t revision);
std::string etcd_version_is(std::string_view key, std::int64_t version);

struct EtcdTransaction {
  std::vector<std::string> conditions{};
  std::vector<std::string> then{};
  std::vector<std::string> otherwise{};

  std::string to_json() const;
};

}  // namespace rollcall::detail
