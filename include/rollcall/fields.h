#pragma once

#include <rollcall/detail/container_codecs.h>
#include <rollcall/worker_info.h>

#include <string_view>
#include <tuple>
#include <type_traits>

/// Lets a default-constructible struct be an argument or a result. Write it after the struct, in the struct's
/// namespace or the global one, and list up to 64 public fields. Both sides must list the same names and
/// types in the same order.
#define ROLLCALL_FIELDS(Type, ...)                                                                           \
  [[maybe_unused]] constexpr auto rollcall_fields(std::type_identity<Type>, ::RollcallLookup*) {             \
    return ::rollcall::detail::Fields{#__VA_ARGS__, std::tuple{ROLLCALL_DETAIL_MEMBERS(Type, __VA_ARGS__)}}; \
  }

// Turns (Type, a, b) into &Type::a, &Type::b. Each rescan expands one more.
#define ROLLCALL_DETAIL_MEMBERS(Type, ...) \
  __VA_OPT__(ROLLCALL_DETAIL_SCAN64(ROLLCALL_DETAIL_MEMBER(Type, __VA_ARGS__)))
#define ROLLCALL_DETAIL_MEMBER(Type, name, ...) \
  &Type::name __VA_OPT__(, ROLLCALL_DETAIL_NEXT ROLLCALL_DETAIL_PARENTHESES(Type, __VA_ARGS__))
#define ROLLCALL_DETAIL_NEXT() ROLLCALL_DETAIL_MEMBER
#define ROLLCALL_DETAIL_PARENTHESES ()
#define ROLLCALL_DETAIL_SCAN64(...) \
  ROLLCALL_DETAIL_SCAN16(ROLLCALL_DETAIL_SCAN16(ROLLCALL_DETAIL_SCAN16(ROLLCALL_DETAIL_SCAN16(__VA_ARGS__))))
#define ROLLCALL_DETAIL_SCAN16(...) \
  ROLLCALL_DETAIL_SCAN4(ROLLCALL_DETAIL_SCAN4(ROLLCALL_DETAIL_SCAN4(ROLLCALL_DETAIL_SCAN4(__VA_ARGS__))))
#define ROLLCALL_DETAIL_SCAN4(...) \
  ROLLCALL_DETAIL_SCAN(ROLLCALL_DETAIL_SCAN(ROLLCALL_DETAIL_SCAN(ROLLCALL_DETAIL_SCAN(__VA_ARGS__))))
#define ROLLCALL_DETAIL_SCAN(...) __VA_ARGS__

/// As an argument, it makes the compiler look for rollcall_fields in the global namespace too.
struct RollcallLookup;

namespace rollcall {
namespace detail {

template <class Members>
struct Fields {
  std::string_view names;
  Members members;
};
template <class Members>
Fields(const char*, Members) -> Fields<Members>;

template <class T>
concept HasFields = requires(::RollcallLookup* global) {
  rollcall_fields(std::type_identity<T>(), global);
};

template <HasFields T>
inline constexpr auto kFields = rollcall_fields(std::type_identity<T>(),
                                                static_cast<::RollcallLookup*>(nullptr));

template <class... Types, class... Owners>
BuiltInCodec<Types...> codec_base_for(std::tuple<Types Owners::*...>);

/// "{a:i32,b:str}". A struct within itself is "^N", N structs further out.
std::string describe_struct(const void* identity, std::string_view names,
                            std::vector<std::string> (*types)());

}  // namespace detail

template <detail::HasFields T>
struct Codec<T> : decltype(detail::codec_base_for(detail::kFields<T>.members)) {
  static std::string describe() {
    return detail::describe_struct(&detail::kFields<T>, detail::kFields<T>.names, [] {
      return []<class... Types>(detail::TypeList<Types...>) {
        return std::vector<std::string>{detail::describe<Types>()...};
      }(typename Codec::Parts{});
    });
  }
  static void encode(Writer& out, const T& value) {
    std::apply([&](auto... members) { (out.write(value.*members), ...); }, detail::kFields<T>.members);
  }
  static T decode(Reader& in) {
    const Reader::Nesting nesting(in);
    T value{};
    std::apply(
        [&](auto... members) {
          ((value.*members = in.read<std::remove_cvref_t<decltype(value.*members)>>()), ...);
        },
        detail::kFields<T>.members);
    return value;
  }
};

ROLLCALL_FIELDS(WorkerInfo, name, rank, ip, port)

}  // namespace rollcall
