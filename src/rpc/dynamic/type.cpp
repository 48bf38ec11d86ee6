// Parses the types of a signature, as docs/wire-formats.md spells them.
#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "rpc/dynamic/encoding.h"

namespace rollcall::dynamic {
namespace {

using Kind = Type::Kind;

constexpr int kDeepestType = 64;

Type parse_type(std::string_view text, int depth, std::uint64_t structs);

std::optional<std::uint64_t> parse_count(std::string_view text) {
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(count) : std::nullopt;
}

Type number_type(DType dtype, std::size_t alignment) {
  return {.kind = Kind::number, .dtype = dtype, .alignment = alignment};
}

Type parse_word(std::string_view word) {
  if (word == "void") return {.kind = Kind::nothing};
  if (word == "char") return {.kind = Kind::character};
  if (word == "str") return {.kind = Kind::string};
  if (word == "tensor") return {.kind = Kind::tensor};
  if (word == "any") return {.kind = Kind::any};
  if (word == "bool") return number_type(DType::boolean, 1);
  if (word == "f16") return number_type(DType::f16, 1);
  if (word == "bf16") return number_type(DType::bf16, 1);
  for (int i = static_cast<int>(DType::i8); i <= static_cast<int>(DType::f64); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (word == to_string(dtype)) return number_type(dtype, size_of(dtype));
  }
  if (word == detail::describe<long double>())
    return {.kind = Kind::long_double, .alignment = sizeof(long double)};
  return {};
}

Type parse_struct(std::string_view fields, int depth, std::uint64_t structs) {
  Type type{.kind = Kind::structure};
  for (const std::string_view field : split_types(fields)) {
    const std::size_t colon = field.find(':');
    if (colon == std::string_view::npos) return {};
    type.fields.emplace_back(field.substr(0, colon));
    type.parts.push_back(parse_type(field.substr(colon + 1), depth, structs + 1));
  }
  return type;
}

// "name<inside>".
Type parse_template(std::string_view name, std::string_view inside, int depth, std::uint64_t structs) {
  if (name == "rref") return {.kind = Kind::reference, .fields = {std::string(inside)}};
  if (name == "complex" && (inside == "f32" || inside == "f64"))
    return number_type(inside == "f32" ? DType::c64 : DType::c128, 1);

  const std::vector<std::string_view> words = split_types(inside);
  std::vector<Type> parts;
  parts.reserve(words.size());
  for (const std::string_view word : words) parts.push_back(parse_type(word, depth, structs));
  const auto is = [&](std::string_view wanted, std::size_t count) {
    return name == wanted && parts.size() == count;
  };
  if (is("enum", 1) && parts[0].kind == Kind::number) return number_type(parts[0].dtype, parts[0].alignment);
  if (is("enum", 1) && parts[0].kind == Kind::character) return number_type(DType::u8, 1);
  if (is("duration", 3) && parts[0].kind == Kind::number) return number_type(parts[0].dtype, 1);
  if (is("time", 2) && parts[1].kind == Kind::number) return number_type(parts[1].dtype, 1);
  if (const auto length = is("array", 2) ? parse_count(words[1]) : std::nullopt)
    return {.kind = Kind::array, .parts = {std::move(parts[0])}, .length = *length};
  const Kind kind = is("list", 1)       ? Kind::list
                    : is("set", 1)      ? Kind::set
                    : is("map", 2)      ? Kind::map
                    : is("optional", 1) ? Kind::optional
                    : is("stream", 1)   ? Kind::stream
                    : name == "variant" ? Kind::variant
                    : name == "tuple"   ? Kind::tuple
                                        : Kind::unknown;
  return kind == Kind::unknown ? Type() : Type{.kind = kind, .parts = std::move(parts)};
}

// `structs` counts the structures around it.
Type parse_type(std::string_view text, int depth, std::uint64_t structs) {
  Type type;
  const std::size_t open = text.find('<');
  if (depth == kDeepestType) {
    type.kind = Kind::unknown;
  } else if (text.starts_with('{') && text.ends_with('}')) {
    type = parse_struct(text.substr(1, text.size() - 2), depth + 1, structs);
  } else if (text.starts_with('^')) {
    const std::uint64_t distance = parse_count(text.substr(1)).value_or(0);
    if (distance >= 1 && distance <= structs) type = {.kind = Kind::enclosing, .length = distance};
  } else if (open != std::string_view::npos && text.ends_with('>')) {
    type = parse_template(text.substr(0, open), text.substr(open + 1, text.size() - open - 2), depth + 1,
                          structs);
  } else {
    type = parse_word(text);
  }
  type.text = text;
  return type;
}

}  // namespace

std::vector<std::string_view> split_types(std::string_view text) {
  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  std::ptrdiff_t open_brackets = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '<' || text[i] == '{') ++open_brackets;
    if (text[i] == '>' || text[i] == '}') --open_brackets;
    if (text[i] != ',' || open_brackets != 0) continue;
    pieces.push_back(text.substr(start, i - start));
    start = i + 1;
  }
  if (!text.empty()) pieces.push_back(text.substr(start));
  return pieces;
}

Type Type::parse(std::string_view text) { return parse_type(text, 0, 0); }

}  // namespace rollcall::dynamic
