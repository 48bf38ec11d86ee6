#include "cli/call/json_values.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace rollcall::detail {
namespace {

using Json = nlohmann::ordered_json;
using dynamic::Value;

constexpr int kDeepestJson = 200;

Value from_json(const Json& json, const std::string& subject);

Tensor tensor_from_json(const Json& json, const std::string& subject) {
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (json["dtype"] != to_string(dtype)) continue;
    Payload elements;
    Writer out(elements, false);
    const std::string element = dtype == DType::boolean ? "bool" : std::string(to_string(dtype));
    dynamic::write_value(out, dynamic::Type::parse(concat("array<", element, ',', json["data"].size(), '>')),
                         from_json(json["data"], subject), subject);
    const auto bytes = Buffer<std::byte>::copy_of(elements.bytes());
    return Tensor::adopt(dtype, json["shape"].get<std::vector<std::int64_t>>(), bytes, bytes.owner());
  }
  throw Error(ErrorCode::invalid_argument,
              concat(subject, ": a tensor's dtype cannot be ", json["dtype"].dump()));
}

Value from_json(const Json& json, const std::string& subject) {
  if (json.is_boolean()) return {json.get<bool>()};
  if (json.is_number_unsigned()) return {json.get<std::uint64_t>()};
  if (json.is_number_integer()) return {json.get<std::int64_t>()};
  if (json.is_number()) return {json.get<double>()};
  if (json.is_string()) return {json.get<std::string>()};
  if (json.is_array()) {
    dynamic::List list;
    for (const Json& item : json) list.items.push_back(from_json(item, subject));
    return {std::move(list)};
  }
  if (!json.is_object()) return {};
  if (json.size() == 3 && json.contains("dtype") && json.contains("shape") && json.contains("data"))
    return {tensor_from_json(json, subject)};
  dynamic::Map map;
  for (const auto& entry : json.items())
    map.entries.emplace_back(Value{entry.key()}, from_json(entry.value(), subject));
  return {std::move(map)};
}

struct ToJson {
  Json operator()(const Value& value) const { return std::visit(*this, value.data); }

  template <class Plain>
  Json operator()(const Plain& contents) const {
    if constexpr (requires { contents.items; }) {
      Json items = Json::array();
      for (const Value& item : contents.items) items.push_back((*this)(item));
      return items;
    } else {
      return contents;
    }
  }

  Json operator()(std::monostate) const { return nullptr; }

  // JSON has no such numbers, and null would hide them.
  Json operator()(double number) const {
    if (std::isfinite(number)) return number;
    return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
  }

  Json operator()(std::complex<double> number) const {
    return Json::array({(*this)(number.real()), (*this)(number.imag())});
  }
  Json operator()(const dynamic::Tagged& tagged) const { return (*this)(*tagged.value); }
  Json operator()(const dynamic::LargeInteger& number) const { return number.hexadecimal; }
  Json operator()(const dynamic::Reference&) const {
    return nullptr;
  }  // Only an empty one can reach a command.

  Json operator()(const Buffer<std::byte>& bytes) const {
    Json numbers = Json::array();
    for (const std::byte byte : bytes) numbers.push_back(static_cast<int>(byte));
    return numbers;
  }

  Json operator()(const Tensor& tensor) const {
    const Tensor flat =
        Tensor::adopt(tensor.dtype(), {static_cast<std::int64_t>(tensor.size())}, tensor.data(), nullptr);
    Json data = Json::array();
    for (std::size_t i = 0; i < flat.size(); ++i) data.push_back((*this)(dynamic::element_of(flat, i)));
    return {{"dtype", to_string(tensor.dtype())},
            {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
            {"data", std::move(data)}};
  }

  Json operator()(const dynamic::Map& map) const {
    const bool is_object = std::ranges::all_of(
        map.entries, [](const auto& entry) { return std::holds_alternative<std::string>(entry.first.data); });
    Json json = is_object ? Json::object() : Json::array();
    for (const auto& [key, value] : map.entries) {
      if (is_object) {
        json[std::get<std::string>(key.data)] = (*this)(value);
      } else {
        json.push_back(Json::array({(*this)(key), (*this)(value)}));
      }
    }
    return json;
  }
};

}  // namespace

Value parse_json_value(const std::string& text, const std::string& subject) try {
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kDeepestJson) throw Error(ErrorCode::invalid_argument, concat(subject, " nests too deep"));
    return true;
  };
  return from_json(Json::parse(text, limit_depth), subject);
} catch (const Json::parse_error&) {
  throw Error(ErrorCode::invalid_argument, concat(subject, " is not JSON: ", quote(text),
                                                  "; a string needs its quotes, as in '\"text\"'"));
} catch (const Json::exception& error) {
  throw Error(ErrorCode::invalid_argument, concat(subject, ": ", error.what()));
}

std::string format_json_value(const Value& value) {
  return ToJson()(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rollcall::detail
