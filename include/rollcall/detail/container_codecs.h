#pragma once

#include <rollcall/detail/scalar_codecs.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

// Codecs for the standard types that hold other values.
namespace rollcall {
namespace detail {

template <class Range>
void write_list(Writer& out, const Range& values) {
  out.write(std::uint64_t{values.size()});
  for (const auto& value : values) out.write<typename Range::value_type>(value);
}

template <class Set>
struct SetCodec : BuiltInCodec<typename Set::key_type> {
  using Key = typename Set::key_type;
  static std::string describe() { return describe_as("set", {detail::describe<Key>()}); }
  static void encode(Writer& out, const Set& set) { write_list(out, set); }
  static Set decode(Reader& in) {
    Set set;
    for (auto left = in.read<std::uint64_t>(); left > 0; --left) set.insert(set.end(), in.read<Key>());
    return set;
  }
};

template <class Map>
struct MapCodec : BuiltInCodec<typename Map::key_type, typename Map::mapped_type> {
  using Key = typename Map::key_type;
  using Mapped = typename Map::mapped_type;
  static std::string describe() {
    return describe_as("map", {detail::describe<Key>(), detail::describe<Mapped>()});
  }
  static void encode(Writer& out, const Map& map) { write_list(out, map); }
  static Map decode(Reader& in) {
    Map map;
    for (auto left = in.read<std::uint64_t>(); left > 0; --left) {
      Key key = in.read<Key>();
      map.emplace_hint(map.end(), std::move(key), in.read<Mapped>());
    }
    return map;
  }
};

template <class Tuple, class... Elements>
struct TupleCodec : BuiltInCodec<Elements...> {
  static std::string describe() { return describe_as("tuple", {detail::describe<Elements>()...}); }
  static void encode(Writer& out, const Tuple& tuple) {
    std::apply([&](const Elements&... elements) { (out.write(elements), ...); }, tuple);
  }
  // Braces make the reads run from left to right.
  static Tuple decode([[maybe_unused]] Reader& in) { return Tuple{in.read<std::remove_cv_t<Elements>>()...}; }
};

}  // namespace detail

template <class T, class Allocator>
struct Codec<std::vector<T, Allocator>> : detail::BuiltInCodec<T> {
  using Vector = std::vector<T, Allocator>;
  static std::string describe() { return detail::describe_as("list", {detail::describe<T>()}); }
  static void encode(Writer& out, const Vector& values) {
    if constexpr (detail::Plain<T> && !std::is_same_v<T, bool>) {
      detail::write_plain_list<T>(out, values);
    } else {
      detail::write_list(out, values);
    }
  }
  static Vector decode(Reader& in) {
    if constexpr (detail::Plain<T>) {
      const std::span<const T> values = detail::read_plain_list<T>(in);
      return Vector(values.begin(), values.end());
    } else {
      auto left = in.read<std::uint64_t>();
      Vector values;
      values.reserve(std::min<std::uint64_t>(left, in.remaining() / sizeof(T)));
      for (; left > 0; --left) values.push_back(in.read<T>());
      return values;
    }
  }
};

template <class T, std::size_t Size>
struct Codec<std::array<T, Size>> : detail::BuiltInCodec<T> {
  using Array = std::array<T, Size>;
  static std::string describe() {
    return detail::describe_as("array", {detail::describe<T>(), std::to_string(Size)});
  }
  static void encode(Writer& out, const Array& values) {
    if constexpr (detail::Plain<T>) {
      out.write_array(std::as_bytes(std::span<const T>(values)), sizeof(T));
    } else {
      for (const T& value : values) out.write(value);
    }
  }
  static Array decode(Reader& in) {
    if constexpr (detail::Plain<T>) {
      Array values;
      std::copy_n(detail::read_plain<T>(in, Size).begin(), Size, values.begin());
      return values;
    } else if constexpr (std::is_default_constructible_v<T>) {
      Array values{};
      for (T& value : values) value = in.read<T>();
      return values;
    } else {
      return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
        return Array{(static_cast<void>(Index), in.read<T>())...};
      }
      (std::make_index_sequence<Size>());
    }
  }
};

template <class... Parameters>
struct Codec<std::set<Parameters...>> : detail::SetCodec<std::set<Parameters...>> {};

template <class... Parameters>
struct Codec<std::unordered_set<Parameters...>> : detail::SetCodec<std::unordered_set<Parameters...>> {};

template <class... Parameters>
struct Codec<std::map<Parameters...>> : detail::MapCodec<std::map<Parameters...>> {};

template <class... Parameters>
struct Codec<std::unordered_map<Parameters...>> : detail::MapCodec<std::unordered_map<Parameters...>> {};

template <class First, class Second>
struct Codec<std::pair<First, Second>> : detail::TupleCodec<std::pair<First, Second>, First, Second> {};

template <class... Elements>
struct Codec<std::tuple<Elements...>> : detail::TupleCodec<std::tuple<Elements...>, Elements...> {};

template <class T>
struct Codec<std::optional<T>> : detail::BuiltInCodec<T> {
  static std::string describe() { return detail::describe_as("optional", {detail::describe<T>()}); }
  static void encode(Writer& out, const std::optional<T>& value) {
    out.write(value.has_value());
    if (value) out.write(*value);
  }
  static std::optional<T> decode(Reader& in) {
    if (!in.read<bool>()) return std::nullopt;
    return std::optional<T>(std::in_place, in.read<T>());
  }
};

template <>
struct Codec<std::monostate> : detail::BuiltInCodec<> {
  static std::string describe() { return "void"; }
  static void encode(Writer&, std::monostate) {}
  static std::monostate decode(Reader&) { return {}; }
};

template <class... Alternatives>
struct Codec<std::variant<Alternatives...>> : detail::BuiltInCodec<Alternatives...> {
  using Variant = std::variant<Alternatives...>;
  static std::string describe() {
    return detail::describe_as("variant", {detail::describe<Alternatives>()...});
  }
  static void encode(Writer& out, const Variant& value) {
    out.write(static_cast<std::uint32_t>(value.index()));
    std::visit([&](const auto& alternative) { out.write(alternative); }, value);
  }
  static Variant decode(Reader& in) { return decode_from<0>(in, in.read<std::uint32_t>()); }

 private:
  template <std::size_t Index>
  static Variant decode_from(Reader& in, std::uint32_t index) {
    if constexpr (Index == sizeof...(Alternatives)) {
      in.fail("a variant has no such alternative");
    } else {
      if (index != Index) return decode_from<Index + 1>(in, index);
      return Variant(std::in_place_index<Index>, in.read<std::variant_alternative_t<Index, Variant>>());
    }
  }
};

}  // namespace rollcall
