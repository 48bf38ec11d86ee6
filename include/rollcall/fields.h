#pragma once

#include <rollcall/detail/fallback_codecs.h>
#include <rollcall/worker_info.h>

#include <string_view>
#include <tuple>
#include <type_traits>

/// Lets a default-constructible struct be an argument or a result. Write it after the struct, in the struct's
/// namespace or the global one, and list up to 64 public fields. Both sides must list the same names and
/// types in the same order. If the struct seems to have a field that is not listed, sending it logs a
/// warning, once.
#define ROLLCALL_FIELDS(Type, ...) ROLLCALL_DETAIL_FIELDS(Type, #Type, #__VA_ARGS__, __VA_ARGS__)

/// The same for a struct with fields that are left out on purpose. They arrive with their default values.
#define ROLLCALL_SOME_FIELDS(Type, ...) ROLLCALL_DETAIL_FIELDS(Type, nullptr, #__VA_ARGS__, __VA_ARGS__)

#define ROLLCALL_DETAIL_FIELDS(Type, checked_name, names, ...)                                   \
  [[maybe_unused]] constexpr auto rollcall_fields(std::type_identity<Type>, ::RollcallLookup*) { \
    return ::rollcall::detail::Fields{checked_name, names,                                       \
                                      std::tuple{ROLLCALL_DETAIL_MEMBERS(Type, __VA_ARGS__)}};   \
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
  const char* checked_name;  // The struct's, if all its fields are meant to be listed.
  std::string_view names;
  Members members;
};
template <class Members>
Fields(const char*, const char*, Members) -> Fields<Members>;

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

struct AnyField {
  template <class Field>
  operator Field() const;
};

template <class T>
struct AnyBaseOf {
  template <class Base>
  requires(std::is_base_of_v<Base, T> && !std::is_same_v<Base, T>) operator Base() const;
};

/// Whether T is an aggregate without bases that takes one value more than there are listed fields.
template <class T, std::size_t... Listed>
constexpr bool takes_another_value(std::index_sequence<Listed...>) {
  if constexpr (!std::is_aggregate_v<T>) {
    return false;
  } else {
    return !requires { T{AnyBaseOf<T>()}; }
    &&requires { T{AnyField(), (static_cast<void>(Listed), AnyField())...}; };
  }
}

struct FieldPlace {
  const void* address;
  std::size_t size;
  std::size_t alignment;
};

/// Logs a warning if `takes_more`, or if the listed fields leave a gap in the struct that is no padding.
void warn_of_unlisted_fields(const char* name, FieldPlace whole, std::vector<FieldPlace> listed,
                             bool takes_more);

template <class T>
bool check_fields(const T& value) {
  constexpr bool kTakesMore =
      takes_another_value<T>(std::make_index_sequence<std::tuple_size_v<decltype(kFields<T>.members)>>());
  const auto place_of = []<class Field>(const Field& field) {
    return FieldPlace{std::addressof(field), sizeof(Field), alignof(Field)};
  };
  if constexpr (!std::is_polymorphic_v<T> && !std::is_empty_v<T>) {
    std::apply(
        [&](auto... members) {
          warn_of_unlisted_fields(kFields<T>.checked_name, place_of(value), {place_of(value.*members)...},
                                  kTakesMore);
        },
        kFields<T>.members);
  }
  return true;
}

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
    if constexpr (detail::kFields<T>.checked_name != nullptr) {
      [[maybe_unused]] static const bool checked = detail::check_fields(value);
    }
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
