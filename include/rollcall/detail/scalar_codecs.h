#pragma once

#include <rollcall/buffer.h>
#include <rollcall/codec.h>

#include <chrono>
#include <limits>
#include <string>
#include <string_view>

// Codecs for numbers, and for text and arrays that are sent as they lie in memory.
namespace rollcall {
namespace detail {

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// A scalar whose encoding is its bytes, so that an array of them needs no work per element.
template <class T>
concept Plain = Scalar<T> && HasBuiltInCodec<T>;

template <class T>
void check_values(Reader& in, std::span<const std::byte> bytes) {
  if constexpr (std::is_enum_v<T>) {
    check_values<std::underlying_type_t<T>>(in, bytes);
  } else if constexpr (std::is_same_v<T, bool>) {
    for (const std::byte value : bytes) {
      if (value > std::byte{1}) in.fail("a bool is neither 0 nor 1");
    }
  }
}

template <Plain T>
std::span<const T> read_plain(Reader& in, std::uint64_t count) {
  const std::span<const std::byte> bytes = in.read_array(count, sizeof(T));
  check_values<T>(in, bytes);
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template <Plain T>
std::span<const T> read_plain_list(Reader& in) {
  return read_plain<T>(in, in.read<std::uint64_t>());
}

template <Plain T>
void write_plain_list(Writer& out, std::span<const T> values, const std::shared_ptr<const void>& owner = {}) {
  out.write(std::uint64_t{values.size()});
  out.write_array(std::as_bytes(values), sizeof(T), owner);
}

}  // namespace detail

template <detail::Scalar T>
struct Codec<T> : detail::BuiltInCodec<> {
  static std::string describe() {
    if constexpr (std::is_same_v<T, bool>) {
      return "bool";
    } else if constexpr (std::is_same_v<T, char>) {
      return "char";  // Its sign differs between machines.
    } else if constexpr (std::is_same_v<T, std::byte>) {
      return "u8";
    } else if constexpr (std::is_enum_v<T>) {
      return detail::describe_as("enum", {detail::describe<std::underlying_type_t<T>>()});
    } else if constexpr (std::is_floating_point_v<T>) {
      return std::numeric_limits<T>::digits == 64 ? "f80" : "f" + std::to_string(8 * sizeof(T));
    } else {
      return (std::is_signed_v<T> ? "i" : "u") + std::to_string(8 * sizeof(T));
    }
  }
  static void encode(Writer& out, T value) { out.write_bytes(&value, sizeof value); }
  static T decode(Reader& in) {
    const std::span<const std::byte> bytes = in.read_bytes(sizeof(T));
    detail::check_values<T>(in, bytes);
    T value;
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }
};

template <class Rep, class Period>
struct Codec<std::chrono::duration<Rep, Period>> : detail::BuiltInCodec<Rep> {
  using Value = std::chrono::duration<Rep, Period>;
  static std::string describe() {
    return detail::describe_as(
        "duration", {detail::describe<Rep>(), std::to_string(Period::num), std::to_string(Period::den)});
  }
  static void encode(Writer& out, Value value) { out.write(value.count()); }
  static Value decode(Reader& in) { return Value(in.read<Rep>()); }
};

template <class Text>
requires std::is_same_v<Text, std::string> || std::is_same_v<Text, std::string_view>
struct Codec<Text> : detail::BuiltInCodec<> {
  static std::string describe() { return "str"; }
  static void encode(Writer& out, std::string_view text) { detail::write_plain_list<char>(out, text); }
  static Text decode(Reader& in) {
    const std::span<const char> text = detail::read_plain_list<char>(in);
    return Text(text.data(), text.size());
  }
};

template <detail::Plain T>
struct Codec<std::span<const T>> : detail::BuiltInCodec<T> {
  static std::string describe() { return detail::describe_as("list", {detail::describe<T>()}); }
  static void encode(Writer& out, std::span<const T> values) { detail::write_plain_list(out, values); }
  static std::span<const T> decode(Reader& in) { return detail::read_plain_list<T>(in); }
};

template <detail::Plain T>
struct Codec<Buffer<T>> : detail::BuiltInCodec<T> {
  static std::string describe() { return detail::describe<std::span<const T>>(); }
  static void encode(Writer& out, const Buffer<T>& buffer) {
    if (buffer.size() * sizeof(T) >= detail::Payload::kLarge || out.is_sent_at_once())
      return detail::write_plain_list<T>(out, buffer, buffer.owner());
    // Programs may count on a small one being copied.
    Writer copying(out.payload(), false);
    detail::write_plain_list<T>(copying, buffer);
  }
  static Buffer<T> decode(Reader& in) {
    const std::span<const T> values = detail::read_plain_list<T>(in);
    const std::shared_ptr<const void> owner = in.owner_for(values.size_bytes());
    return owner ? Buffer<T>::adopt(values, owner) : Buffer<T>::copy_of(values);
  }
};

}  // namespace rollcall
