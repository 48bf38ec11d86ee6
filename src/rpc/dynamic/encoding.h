#pragma once

#include <rollcall/value.h>

#include <cstdint>
#include <string_view>
#include <vector>

// What the parser, the encoder and the decoder of run-time types share.
namespace rollcall::dynamic {

/// The pieces of "a,list<b,c>" between those commas that no bracket encloses. None for an empty text.
std::vector<std::string_view> split_types(std::string_view text);

/// The structures around the type that is being read or written, from the innermost out.
struct EnclosingStructs {
  const Type& innermost;
  const EnclosingStructs* outer;
};

/// The structure that a Kind::enclosing stands for. Type::parse() has made sure that there is one.
inline const EnclosingStructs& find_enclosing(const Type& type, const EnclosingStructs* structs) {
  for (std::uint64_t i = 1; i < type.length; ++i) structs = structs->outer;
  return *structs;
}

/// Calls `action` with a value of the C++ type that a DType stands for.
template <class Action>
auto with_number_type(DType dtype, Action action) {
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in their types.
  switch (dtype) {
    case DType::boolean:
      return action(bool());
    case DType::i8:
      return action(std::int8_t());
    case DType::i16:
      return action(std::int16_t());
    case DType::i32:
      return action(std::int32_t());
    case DType::i64:
      return action(std::int64_t());
    case DType::u8:
      return action(std::uint8_t());
    case DType::u16:
      return action(std::uint16_t());
    case DType::u32:
      return action(std::uint32_t());
    case DType::u64:
      return action(std::uint64_t());
    case DType::f16:
      return action(Float16());
    case DType::bf16:
      return action(BFloat16());
    case DType::f32:
      return action(float());
    case DType::f64:
      return action(double());
    case DType::c64:
      return action(std::complex<float>());
    default:
      return action(std::complex<double>());
  }
  // NOLINTEND(bugprone-branch-clone)
}

/// Whether a list of this type is a Buffer in a Value.
inline bool is_byte(const Type& type) { return type.kind == Type::Kind::character || type.text == "u8"; }

/// Null for an array that is borrowed. Such an array's pointer is set, but shares no ownership.
inline std::shared_ptr<const void> unless_borrowed(std::shared_ptr<const void> owner) {
  return owner.use_count() != 0 ? std::move(owner) : nullptr;
}

inline void write_tensor_value(Writer& out, const Tensor& tensor) {
  detail::write_tensor(out, tensor.dtype(), tensor.shape(), tensor.data(), unless_borrowed(tensor.owner()));
}

}  // namespace rollcall::dynamic
