#pragma once

#include <rollcall/detail/payload.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace rollcall {
namespace detail {

/// The codecs that a user's own specialisation of Codec replaces, where it would clash with any other.
template <class T>
struct FallbackCodec {};

}  // namespace detail

/// Specialise this to let a type of your own be an argument or a result:
///
///     template <>
///     struct rollcall::Codec<Celsius> {
///       static std::string describe() { return "celsius"; }   // Both sides must agree on it.
///       static void encode(Writer& out, const Celsius& value) { out.write(value.degrees()); }
///       static Celsius decode(Reader& in) { return Celsius(in.read<double>()); }
///     };
///
/// A codec runs on the thread that makes the call, runs the handler or takes the result, on many at once.
template <class T>
struct Codec : detail::FallbackCodec<T> {};

namespace detail {

template <class... Types>
struct TypeList {};

/// The base of the library's own codecs. It lists the types inside, and promises that encode() hands over
/// only memory that belongs to the value, which may therefore be borrowed.
template <class... Inner>
struct BuiltInCodec {
  using Parts = TypeList<std::remove_cv_t<Inner>...>;
};

template <class T>
concept HasBuiltInCodec = requires {
  typename Codec<T>::Parts;
};

}  // namespace detail

/// Where a codec puts a value.
class Writer {
 public:
  /// With `may_borrow`, large arrays are referred to, and must outlive the payload.
  /// With `is_sent_at_once`, nothing changes the values before their bytes have been sent or copied.
  Writer(detail::Payload& payload, bool may_borrow, bool is_sent_at_once = false)
      : payload_(payload), may_borrow_(may_borrow), is_sent_at_once_(is_sent_at_once) {}

  /// Writes a value of any supported type.
  template <class T>
  void write(const T& value) {
    if constexpr (detail::HasBuiltInCodec<T>) {
      Codec<T>::encode(*this, value);
    } else {
      Writer copying(payload_, false);  // A codec from elsewhere may write temporaries.
      Codec<T>::encode(copying, value);
    }
  }

  /// Copies bytes as they are, with no length before them.
  void write_bytes(const void* data, std::size_t size) {
    if (size != 0) std::memcpy(payload_.extend(size), data, size);
  }

  /// Pads to `alignment` and writes the bytes. If they are many, and have an owner, they are not copied.
  void write_array(std::span<const std::byte> bytes, std::size_t alignment,
                   std::shared_ptr<const void> owner = {});

  /// For the library's own use.
  detail::Payload& payload() const { return payload_; }
  bool is_sent_at_once() const { return is_sent_at_once_; }

 private:
  detail::Payload& payload_;
  bool may_borrow_;
  bool is_sent_at_once_;
};

/// Where a codec takes a value from. Reading past the end throws invalid_argument.
class Reader {
 public:
  explicit Reader(const detail::Payload& payload) : payload_(payload), part_(payload.part(0)) {}

  /// Reads a value of any supported type.
  template <class T>
  T read() {
    return Codec<T>::decode(*this);
  }

  /// The next `size` bytes. Copy what must outlive decode().
  std::span<const std::byte> read_bytes(std::size_t size) {
    if (size > part_.size() - position_) [[unlikely]]
      return read_from_next_parts(size);
    return part_.subspan(std::exchange(position_, position_ + size), size);
  }

  /// Passes over the next `size` bytes.
  void skip(std::size_t size);

  /// The counterpart of write_array(), for `count` elements whose size is also their alignment.
  std::span<const std::byte> read_array(std::uint64_t count, std::size_t element_size);

  std::size_t remaining() const { return payload_.size() - part_start_ - position_; }

  /// Throws invalid_argument: the bytes are not a value of the type.
  [[noreturn]] void fail(std::string_view problem);
  bool has_failed() const { return failed_; }

  void expect_end() {
    if (remaining() != 0) fail("bytes are left over");
  }

  /// What keeps the bytes that were read last alive, or null where sharing `size` of them would pin much more
  /// than that.
  std::shared_ptr<const void> owner_for(std::size_t size) const;

  /// For the library's own use.
  const detail::Payload& payload() const { return payload_; }

  /// Held while decoding a type that may contain itself, so that no input can exhaust the stack.
  class Nesting {
   public:
    explicit Nesting(Reader& reader) : reader_(reader) {
      if (++reader_.depth_ > 1000) reader_.fail("it nests more than 1000 structs deep");
    }
    Nesting(const Nesting&) = delete;
    ~Nesting() { --reader_.depth_; }

   private:
    Reader& reader_;
  };

 private:
  std::span<const std::byte> read_from_next_parts(std::size_t size);
  void enter_next_part();

  const detail::Payload& payload_;
  std::span<const std::byte> part_;  // Most payloads have only one.
  std::size_t position_ = 0;         // Within the part.
  std::size_t part_start_ = 0;
  std::size_t part_index_ = 0;
  std::shared_ptr<std::byte>
      joined_;  // A copy of the bytes that were read last, if they could not be viewed in place.
  mutable std::size_t copied_ = 0;  // The bytes of medium arrays that owner_for() has given no owner.
  int depth_ = 0;
  bool failed_ = false;
};

namespace detail {

template <class T>
concept HasCodec = requires {
  &Codec<T>::encode;
};

template <class T>
inline constexpr bool kIsView = false;
template <class T>
inline constexpr bool kIsView<std::span<T>> = true;
template <>
inline constexpr bool kIsView<std::string_view> = true;

/// True for a Stream, which can be a result but is not encoded.
template <class T>
inline constexpr bool kIsStream = false;

/// Whether T and all that it contains have codecs, and are no views unless those are allowed.
template <bool ViewsAllowed, class T, class... Outer>
constexpr bool can_travel() {
  if constexpr ((std::is_same_v<T, Outer> || ...)) {
    return true;  // A struct that contains itself.
  } else if constexpr (kIsView<T> && !ViewsAllowed) {
    return false;
  } else if constexpr (HasBuiltInCodec<T>) {
    return []<class... Inner>(TypeList<Inner...>) {
      return (can_travel<ViewsAllowed, Inner, T, Outer...>() && ...);
    }(typename Codec<T>::Parts{});
  } else {
    return HasCodec<T>;
  }
}

template <class First, class... Rest>
constexpr auto first_not_void(std::type_identity<First> first, std::type_identity<Rest>... rest) {
  if constexpr (std::is_void_v<First> && sizeof...(Rest) != 0) {
    return first_not_void(rest...);
  } else {
    return first;
  }
}

/// The innermost type that has no codec, or void. A view counts as having one.
template <class T, class... Outer>
constexpr auto find_type_without_codec() {
  if constexpr (can_travel<true, T, Outer...>()) {
    return std::type_identity<void>();
  } else if constexpr (HasBuiltInCodec<T>) {
    return []<class... Inner>(TypeList<Inner...>) {
      return first_not_void(find_type_without_codec<Inner, T, Outer...>()...);
    }(typename Codec<T>::Parts{});
  } else {
    return std::type_identity<T>();
  }
}

/// "name<a,b>".
std::string describe_as(std::string_view name, std::initializer_list<std::string> parts);

template <class T>
std::string describe() {
  return Codec<std::remove_cv_t<T>>::describe();
}

/// Decodes a payload that holds exactly one value.
template <class T>
T decode(const Payload& payload) {
  Reader in(payload);
  T value = in.read<T>();
  in.expect_end();
  return value;
}

}  // namespace detail
}  // namespace rollcall
