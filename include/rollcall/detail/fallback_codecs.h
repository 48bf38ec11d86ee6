#pragma once

#include <rollcall/detail/container_codecs.h>

#include <chrono>
#include <deque>
#include <list>
#include <string>

// Codecs for standard types that a program may already have given a Codec of its own.
namespace rollcall::detail {

/// The same bytes as a vector's.
template <class Sequence>
struct SequenceCodec : BuiltInCodec<typename Sequence::value_type> {
  using Element = typename Sequence::value_type;
  static std::string describe() { return describe_as("list", {detail::describe<Element>()}); }
  static void encode(Writer& out, const Sequence& values) {
    out.write(std::uint64_t{values.size()});
    if constexpr (Plain<Element>) out.write_array({}, sizeof(Element));
    for (const Element& value : values) out.write(value);
  }
  static Sequence decode(Reader& in) {
    if constexpr (Plain<Element>) {
      const std::span<const Element> values = read_plain_list<Element>(in);
      return Sequence(values.begin(), values.end());
    } else {
      Sequence values;
      for (auto left = in.read<std::uint64_t>(); left > 0; --left) values.push_back(in.read<Element>());
      return values;
    }
  }
};

template <class T, class Allocator>
struct FallbackCodec<std::deque<T, Allocator>> : SequenceCodec<std::deque<T, Allocator>> {};

template <class T, class Allocator>
struct FallbackCodec<std::list<T, Allocator>> : SequenceCodec<std::list<T, Allocator>> {};

template <class Clock, class Units>
struct FallbackCodec<std::chrono::time_point<Clock, Units>> : BuiltInCodec<Units> {
  using Time = std::chrono::time_point<Clock, Units>;
  static std::string describe() {
    const char* const clock = std::is_same_v<Clock, std::chrono::system_clock>   ? "system"
                              : std::is_same_v<Clock, std::chrono::steady_clock> ? "steady"
                                                                                 : "other";
    return describe_as("time", {clock, detail::describe<Units>()});
  }
  static void encode(Writer& out, Time time) { out.write(time.time_since_epoch()); }
  static Time decode(Reader& in) { return Time(in.read<Units>()); }
};

// The next two are known by their members, which spares every program <filesystem> and <complex>.

template <class Path>
requires requires(const Path& path) {
  Path::preferred_separator;
  Path(path.lexically_normal().native());
}
struct FallbackCodec<Path> : BuiltInCodec<> {
  static std::string describe() { return "str"; }
  static void encode(Writer& out, const Path& path) { out.write(path.native()); }
  static Path decode(Reader& in) { return Path(in.read<std::string>()); }
};

template <template <class> class Complex, class Part>
requires requires(const Complex<Part>& number) {
  Complex<Part>(number.real(), number.imag());
  requires sizeof(number) == 2 * sizeof(Part);
}
struct FallbackCodec<Complex<Part>> : BuiltInCodec<Part> {
  static std::string describe() { return describe_as("complex", {detail::describe<Part>()}); }
  static void encode(Writer& out, const Complex<Part>& number) {
    out.write<Part>(number.real());
    out.write<Part>(number.imag());
  }
  static Complex<Part> decode(Reader& in) {
    const Part real = in.read<Part>();
    return Complex<Part>(real, in.read<Part>());
  }
};

}  // namespace rollcall::detail
