#include <rollcall/rref.h>

#include <cstring>

#include "base/text.h"
#include "rpc/dynamic/encoding.h"

namespace rollcall::dynamic {
namespace {

template <class Number>
Value value_of_number(Number number) {
  if constexpr (std::is_same_v<Number, bool> || std::is_same_v<Number, std::uint64_t>) {
    return {number};
  } else if constexpr (std::is_integral_v<Number>) {
    return {std::int64_t{number}};
  } else if constexpr (requires { number.imag(); }) {
    return {std::complex<double>(number)};
  } else if constexpr (std::is_floating_point_v<Number>) {
    return {static_cast<double>(number)};
  } else {
    return {double{static_cast<float>(number)}};
  }
}

class ValueReader {
 public:
  explicit ValueReader(Reader& in) : in_(in) {}

  Value read(const Type& type, const EnclosingStructs* structs) {
    using Kind = Type::Kind;
    const Reader::Nesting nesting(in_);
    if (values_left_-- == 0) in_.fail("it has far more values than bytes");
    switch (type.kind) {
      case Kind::nothing:
        return {};
      case Kind::number:
        return with_number_type(
            type.dtype, [this](auto number) { return value_of_number(in_.read<decltype(number)>()); });
      case Kind::long_double:
        return value_of_number(in_.read<long double>());
      case Kind::character:
        return {std::string(1, in_.read<char>())};
      case Kind::string:
        return {in_.read<std::string>()};
      case Kind::list:
        return read_elements(type.parts[0], in_.read<std::uint64_t>(), structs);
      case Kind::array:
        return read_elements(type.parts[0], type.length, structs);
      case Kind::set:
        return {Set{read_items(type.parts[0], in_.read<std::uint64_t>(), structs)}};
      case Kind::map:
        return read_map(type, structs);
      case Kind::optional:
        return in_.read<bool>() ? read(type.parts[0], structs) : Value();
      case Kind::variant:
        return read_variant(type, structs);
      case Kind::tuple:
        return read_tuple(type, structs);
      case Kind::structure:
        return read_struct({type, structs});
      case Kind::enclosing:
        return read_struct(find_enclosing(type, structs));
      case Kind::tensor:
        return {in_.read<Tensor>()};
      case Kind::reference:
        return {Reference{type.fields[0], detail::read_reference(in_)}};
      case Kind::any:
        return in_.read<Value>();
      default:
        in_.fail(detail::concat("only C++ code can read the type ", detail::quote(type.text)));
    }
  }

 private:
  std::vector<Value> read_items(const Type& type, std::uint64_t count, const EnclosingStructs* structs) {
    std::vector<Value> items;
    for (; count > 0; --count) items.push_back(read(type, structs));
    return items;
  }

  Value read_elements(const Type& type, std::uint64_t count, const EnclosingStructs* structs) {
    if (is_byte(type)) {
      const std::span<const std::byte> bytes = in_.read_array(count, 1);
      const std::shared_ptr<const void> owner = in_.owner_for(bytes.size());
      return {owner ? Buffer<std::byte>::adopt(bytes, owner) : Buffer<std::byte>::copy_of(bytes)};
    }
    in_.read_array(0, type.alignment);  // Skips the padding.
    return {List{read_items(type, count, structs)}};
  }

  Value read_map(const Type& type, const EnclosingStructs* structs) {
    Map map;
    for (auto left = in_.read<std::uint64_t>(); left > 0; --left) {
      Value key = read(type.parts[0], structs);
      map.entries.emplace_back(std::move(key), read(type.parts[1], structs));
    }
    return {std::move(map)};
  }

  Value read_variant(const Type& type, const EnclosingStructs* structs) {
    const auto index = in_.read<std::uint32_t>();
    if (index >= type.parts.size()) in_.fail("a variant has no such alternative");
    return read(type.parts[index], structs);
  }

  Value read_tuple(const Type& type, const EnclosingStructs* structs) {
    Tuple tuple;
    for (const Type& part : type.parts) tuple.items.push_back(read(part, structs));
    return {std::move(tuple)};
  }

  Value read_struct(const EnclosingStructs& structs) {
    const Type& type = structs.innermost;
    Map map;
    for (std::size_t i = 0; i < type.parts.size(); ++i)
      map.entries.emplace_back(Value{type.fields[i]}, read(type.parts[i], &structs));
    return {std::move(map)};
  }

  Reader& in_;

  // Some types take no bytes, so a short list of them could otherwise fill the memory.
  std::uint64_t values_left_ = (std::uint64_t{1} << 16) + 16 * in_.remaining();
};

}  // namespace

Value read_value(Reader& in, const Type& type) { return ValueReader(in).read(type, nullptr); }

Value element_of(const Tensor& tensor, std::size_t index) {
  const std::span<const std::int64_t> shape = tensor.shape();
  const std::size_t step = tensor.nbytes() / (shape.empty() ? 1 : shape[0]);
  const std::byte* const first = static_cast<const std::byte*>(tensor.data()) + index * step;
  if (shape.size() > 1) return {Tensor::adopt(tensor.dtype(), shape.subspan(1), first, tensor.owner())};
  if (tensor.dtype() == DType::boolean) return {*first != std::byte{0}};
  return with_number_type(tensor.dtype(), [first](auto number) {
    std::memcpy(static_cast<void*>(&number), first, sizeof number);
    return value_of_number(number);
  });
}

}  // namespace rollcall::dynamic
