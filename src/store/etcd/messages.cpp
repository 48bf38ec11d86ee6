#include "store/etcd/messages.h"

#include <openssl/evp.h>
#include <rollcall/error.h>
#include <nlohmann/json.hpp>

#include <charconv>
#include <stdexcept>

#include "base/text.h"

namespace rollcall::detail {
namespace {

using Json = nlohmann::json;

// etcd leaves out whatever has its default value, so an absent member reads as null.
const Json& member(const Json& object, const char* name) {
  static const Json* const null = new Json;  // Never destroyed: threads may still parse during exit().
  const auto found = object.find(name);
  return found == object.end() ? *null : *found;
}

std::string_view text_of(const Json& json) {
  return json.is_null() ? std::string_view() : json.get_ref<const std::string&>();
}

// Those of 64 bits come as strings.
std::int64_t number_of(const Json& json) {
  if (json.is_number_integer()) return json.get<std::int64_t>();
  const std::string_view text = text_of(json);
  std::int64_t number = 0;
  if (!text.empty() && std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
    throw std::invalid_argument("not a number");
  }
  return number;
}

std::string bytes_of(const Json& json) {
  const std::string_view text = text_of(json);
  if (text.empty()) return {};
  std::string bytes(text.size(), '\0');
  const int size =
      ::EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                        reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  if (size < 3) throw std::invalid_argument("not base64");
  bytes.resize(size - (text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0));
  return bytes;
}

EtcdPair pair_of(const Json& json) {
  return {bytes_of(member(json, "key")), bytes_of(member(json, "value")),
          number_of(member(json, "mod_revision")), number_of(member(json, "version"))};
}

void merge_part(EtcdAnswer& answer, const Json& part) {
  for (const Json& pair : member(part, "kvs")) answer.pairs.push_back(pair_of(pair));
  if (__builtin_add_overflow(answer.count, number_of(member(part, "count")), &answer.count) ||
      __builtin_add_overflow(answer.deleted, number_of(member(part, "deleted")), &answer.deleted)) {
    throw std::invalid_argument("not a count");
  }
}

// A stream wraps its errors in "error"; other replies have the members at the top.
EtcdAnswer error_of(const Json& root) {
  const Json& error = member(root, "error").is_object() ? member(root, "error") : root;
  const Json& code = error.contains("grpc_code") ? member(error, "grpc_code") : member(error, "code");
  return {.error_code = static_cast<int>(number_of(code)),
          .error = std::string(text_of(member(error, "message")))};
}

std::string json_list(const std::vector<std::string>& items) {
  std::string list = "[";
  for (const std::string& item : items) (list += list.size() > 1 ? "," : "") += item;
  return list += ']';
}

}  // namespace

std::optional<EtcdAnswer> parse_etcd_answer(std::string_view text) {
  try {
    const Json root = Json::parse(text);
    if (EtcdAnswer failure = error_of(root); failure.error_code != 0) return failure;
    const Json& body = root.contains("result") ? member(root, "result") : root;
    if (!body.contains("header")) return std::nullopt;
    const auto is_true = [&](const char* name) {
      return member(body, name).is_boolean() && member(body, name).get<bool>();
    };
    EtcdAnswer answer{.revision = number_of(member(member(body, "header"), "revision")),
                      .succeeded = is_true("succeeded"),
                      .ttl = number_of(member(body, "TTL")),
                      .watch_created = is_true("created"),
                      .watch_cancelled = is_true("canceled"),
                      .token = std::string(text_of(member(body, "token")))};
    merge_part(answer, body);
    for (const Json& response : member(body, "responses")) {
      merge_part(answer, member(response, "response_range"));
      merge_part(answer, member(response, "response_delete_range"));
    }
    for (const Json& event : member(body, "events")) {
      if (text_of(member(event, "type")) != "DELETE") answer.pairs.push_back(pair_of(member(event, "kv")));
    }
    return answer;
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

std::string etcd_bytes(std::string_view bytes) {
  std::string json((bytes.size() + 2) / 3 * 4 + 2, '"');
  ::EVP_EncodeBlock(reinterpret_cast<unsigned char*>(json.data() + 1),
                    reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
  json.back() = '"';
  return json;
}

std::string etcd_login(const std::string& user, const std::string& password) try {
  return Json{{"name", user}, {"password", password}}.dump();
} catch (const Json::exception&) {
  throw Error(ErrorCode::invalid_argument, "the user and password for etcd must be UTF-8");
}

std::string etcd_prefix_members(std::string prefix) {
  const std::string first = etcd_bytes(prefix);
  while (prefix.back() == '\xff') prefix.pop_back();
  ++prefix.back();
  return concat(R"("key":)", first, R"(,"range_end":)", etcd_bytes(prefix));
}

std::string etcd_read(std::string_view key, bool with_value, std::int64_t revision) {
  return concat(R"({"request_range":{"key":)", etcd_bytes(key), R"(,"revision":")", revision,
                R"(","keys_only":)", with_value ? "false" : "true", "}}");
}

std::string etcd_put(std::string_view key, std::string_view value, std::int64_t lease) {
  return concat(R"({"request_put":{"key":)", etcd_bytes(key), R"(,"value":)", etcd_bytes(value),
                R"(,"lease":")", lease, R"("}})");
}

std::string etcd_delete(std::string_view key) {
  return concat(R"({"request_delete_range":{"key":)", etcd_bytes(key), "}}");
}

std::string etcd_revision_is(std::string_view key, std::int64_t revision) {
  return concat(R"({"target":"MOD","result":"EQUAL","key":)", etcd_bytes(key), R"(,"mod_revision":")",
                revision, R"("})");
}

std::string etcd_version_is(std::string_view key, std::int64_t version) {
  return concat(R"({"target":"VERSION","result":"EQUAL","key":)", etcd_bytes(key), R"(,"version":")", version,
                R"("})");
}

std::string EtcdTransaction::to_json() const {
  return concat(R"({"compare":)", json_list(conditions), R"(,"success":)", json_list(then), R"(,"failure":)",
                json_list(otherwise), '}');
}

}  // namespace rollcall::detail
