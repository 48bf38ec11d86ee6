// The encoding of the type `any`: the position of the value's alternative as a u8, and then its contents.
#include <rollcall/rref.h>

#include "rpc/dynamic/encoding.h"

namespace rollcall {
namespace dynamic {
namespace {

using Alternatives = decltype(Value::data);

// Lists, tuples and sets.
template <class T>
concept HasItems = requires(T sequence) {
  sequence.items;
};

template <class T>
void write_contents(Writer& out, const T& contents) {
  if constexpr (std::is_same_v<T, Buffer<std::byte>>) {
    detail::write_plain_list<std::byte>(out, contents, unless_borrowed(contents.owner()));
  } else if constexpr (std::is_same_v<T, Tensor>) {
    write_tensor_value(out, contents);
  } else if constexpr (HasItems<T>) {
    out.write(contents.items);
  } else if constexpr (std::is_same_v<T, Map>) {
    out.write(contents.entries);
  } else if constexpr (std::is_same_v<T, Tagged>) {
    out.write(contents.tag);
    out.write(*contents.value);
  } else if constexpr (std::is_same_v<T, LargeInteger>) {
    out.write(contents.hexadecimal);
  } else if constexpr (std::is_same_v<T, Reference>) {
    out.write(contents.class_name);
    detail::write_reference(out, contents.proxy);
  } else {
    out.write(contents);
  }
}

template <class T>
Value read_contents(Reader& in) {
  if constexpr (HasItems<T>) {
    return {T{in.read<std::vector<Value>>()}};
  } else if constexpr (std::is_same_v<T, Map>) {
    return {Map{in.read<std::vector<std::pair<Value, Value>>>()}};
  } else if constexpr (std::is_same_v<T, Tagged>) {
    return {Tagged{in.read<std::string>(), std::make_shared<const Value>(in.read<Value>())}};
  } else if constexpr (std::is_same_v<T, LargeInteger>) {
    return {LargeInteger{in.read<std::string>()}};
  } else if constexpr (std::is_same_v<T, Reference>) {
    return {Reference{in.read<std::string>(), detail::read_reference(in)}};
  } else {
    return {Alternatives(std::in_place_type<T>, in.read<T>())};
  }
}

template <class... Types>
constexpr auto list_readers(std::type_identity<std::variant<Types...>>) {
  return std::array{read_contents<Types>...};
}

}  // namespace
}  // namespace dynamic

void Codec<dynamic::Value>::encode(Writer& out, const dynamic::Value& value) {
  out.write(static_cast<std::uint8_t>(value.data.index()));
  std::visit([&](const auto& contents) { dynamic::write_contents(out, contents); }, value.data);
}

dynamic::Value Codec<dynamic::Value>::decode(Reader& in) {
  static constexpr auto kReaders = dynamic::list_readers(std::type_identity<dynamic::Alternatives>());
  const Reader::Nesting nesting(in);
  const auto position = in.read<std::uint8_t>();
  if (position >= kReaders.size()) in.fail("a value is of no known kind");
  return kReaders[position](in);
}

}  // namespace rollcall
