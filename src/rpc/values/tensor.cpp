#include <rollcall/detail/scalar_codecs.h>
#include <rollcall/error.h>
#include <rollcall/tensor.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ostream>

#include "base/text.h"

namespace rollcall {
namespace {

using detail::concat;
using detail::kBlockAlignment;
using Kind = detail::NumberType::Kind;
using Sizes = std::span<const std::int64_t>;

constexpr std::size_t kMostDimensions = 64;

struct DTypeFacts {
  std::string_view name;
  detail::NumberType type;
};

constexpr std::array<DTypeFacts, 15> kDTypes{{{"boolean", {Kind::boolean, 1}},
                                              {"i8", {Kind::signed_integer, 1}},
                                              {"i16", {Kind::signed_integer, 2}},
                                              {"i32", {Kind::signed_integer, 4}},
                                              {"i64", {Kind::signed_integer, 8}},
                                              {"u8", {Kind::unsigned_integer, 1}},
                                              {"u16", {Kind::unsigned_integer, 2}},
                                              {"u32", {Kind::unsigned_integer, 4}},
                                              {"u64", {Kind::unsigned_integer, 8}},
                                              {"f16", {Kind::floating, 2}},
                                              {"bf16", {Kind::brain_floating, 2}},
                                              {"f32", {Kind::floating, 4}},
                                              {"f64", {Kind::floating, 8}},
                                              {"c64", {Kind::complex, 8}},
                                              {"c128", {Kind::complex, 16}}}};

bool is_known(DType dtype) { return static_cast<std::size_t>(dtype) < kDTypes.size(); }

std::string describe_tensor(DType dtype, Sizes shape) {
  return concat(to_string(dtype), detail::format_shape(shape));
}

[[noreturn]] void refuse_tensor(DType dtype, Sizes shape, std::string_view problem) {
  throw Error(ErrorCode::invalid_argument,
              concat("the tensor ", describe_tensor(dtype, shape), ' ', problem));
}

// Sizes of zero are left out of the product, so that the strides of an empty tensor cannot overflow either.
std::size_t count_bytes(DType dtype, Sizes shape) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  if (shape.size() > kMostDimensions)
    refuse_tensor(dtype, shape, concat("has more than ", kMostDimensions, " dimensions"));
  for (const std::int64_t size : shape) {
    if (size < 0) refuse_tensor(dtype, shape, "has a negative size");
    if (size != 0 && __builtin_mul_overflow(bytes, size, &bytes))
      refuse_tensor(dtype, shape, "has more bytes than can be counted");
  }
  return std::ranges::count(shape, 0) != 0 ? 0 : static_cast<std::size_t>(bytes);
}

void check_byte_count(DType dtype, Sizes shape, std::uint64_t given) {
  if (const std::size_t needed = count_bytes(dtype, shape); needed != given)
    refuse_tensor(dtype, shape, concat("needs ", needed, " bytes, but has ", given));
}

bool is_aligned(const void* pointer, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0;
}

Buffer<std::byte> allocate_elements(std::size_t bytes) {
  const std::shared_ptr<std::byte> block = detail::allocate_aligned_block(bytes);
  return Buffer<std::byte>::adopt({block.get(), bytes}, block);
}

Buffer<std::byte> copy_elements(std::span<const std::byte> bytes) {
  Buffer<std::byte> copy = allocate_elements(bytes.size());
  std::ranges::copy(bytes, copy.begin());
  return copy;
}

// Copies the runs of `run` bytes that the shape and the strides select, and returns the end of the copy.
std::byte* copy_runs(std::byte* to, const std::byte* from, Sizes shape, Sizes strides,
                     std::int64_t element_size, std::size_t run) {
  if (shape.empty()) return std::copy_n(from, run, to);
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    to = copy_runs(to, from + i * strides[0] * element_size, shape.subspan(1), strides.subspan(1),
                   element_size, run);
  }
  return to;
}

}  // namespace

std::string_view to_string(DType dtype) {
  return is_known(dtype) ? kDTypes[static_cast<std::size_t>(dtype)].name : "unknown";
}

std::size_t size_of(DType dtype) { return detail::number_type_of(dtype).size; }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << describe_tensor(tensor.dtype(), tensor.shape());
}

Tensor::Tensor(DType dtype, const Shape& shape)
    : Tensor(dtype, shape, allocate_elements(count_bytes(dtype, shape))) {}

Tensor Tensor::shared(DType dtype, const Shape& shape) {
  return {dtype, shape, Buffer<std::byte>::shared(count_bytes(dtype, shape))};
}

Tensor Tensor::adopt(DType dtype, const Shape& shape, const void* elements,
                     const std::shared_ptr<const void>& owner) {
  return adopt(dtype, shape, {static_cast<const std::byte*>(elements), count_bytes(dtype, shape)}, owner);
}

Tensor Tensor::adopt(DType dtype, const Shape& shape, std::span<const std::byte> bytes,
                     const std::shared_ptr<const void>& owner) {
  check_byte_count(dtype, shape, bytes.size());
  if (bytes.data() == nullptr && !bytes.empty()) refuse_tensor(dtype, shape, "cannot lie at a null pointer");
  const detail::NumberType type = detail::number_type_of(dtype);
  if (const std::size_t alignment = type.size / (type.kind == Kind::complex ? 2 : 1);
      !is_aligned(bytes.data(), alignment)) {
    refuse_tensor(dtype, shape, concat("needs memory that is aligned to ", alignment, " bytes"));
  }
  return {dtype, shape, Buffer<std::byte>::adopt(bytes, owner)};
}

Tensor Tensor::copy_of(DType dtype, const Shape& shape, const void* first, const Shape& strides) {
  if (strides.size() != shape.size())
    refuse_tensor(dtype, shape, concat("was given ", strides.size(), " strides"));
  Tensor copy(dtype, shape);
  if (copy.nbytes() == 0) return copy;
  if (first == nullptr) refuse_tensor(dtype, shape, "cannot lie at a null pointer");
  std::size_t outer = shape.size();
  std::int64_t run = 1;  // The elements of the last dimensions, as far as those are contiguous.
  for (; outer > 0 && (strides[outer - 1] == run || shape[outer - 1] == 1); --outer) run *= shape[outer - 1];
  const auto element_size = static_cast<std::int64_t>(size_of(dtype));
  copy_runs(copy.bytes_.data(), static_cast<const std::byte*>(first), Sizes(shape).first(outer), strides,
            element_size, run * element_size);
  return copy;
}

Tensor Tensor::clone() const { return {dtype_, shape_, copy_elements(bytes_)}; }

Sizes Tensor::shape() const {
  static constexpr std::array<std::int64_t, 1> kNoElements{0};
  const bool is_unset = shape_.empty() && bytes_.empty();  // Default-constructed, or moved from.
  return is_unset ? Sizes(kNoElements) : shape_;
}

std::size_t Tensor::size_as(DType wanted) const {
  if (wanted != dtype_) refuse_tensor(dtype_, shape(), concat("cannot be used as ", to_string(wanted)));
  return size();
}

detail::NumberType detail::number_type_of(DType dtype) {
  if (is_known(dtype)) return kDTypes[static_cast<std::size_t>(dtype)].type;
  throw Error(ErrorCode::invalid_argument, concat(static_cast<int>(dtype), " is not a DType"));
}

void detail::write_tensor(Writer& out, DType dtype, Sizes shape, const void* elements,
                          std::shared_ptr<const void> owner) {
  const std::size_t bytes = count_bytes(dtype, shape);
  out.write(static_cast<std::uint8_t>(dtype));
  write_plain_list<std::int64_t>(out, shape);
  out.write(std::uint64_t{bytes});
  out.write_array({static_cast<const std::byte*>(elements), bytes}, kBlockAlignment, std::move(owner));
}

Tensor Codec<Tensor>::decode(Reader& in) {
  const auto dtype = static_cast<DType>(in.read<std::uint8_t>());
  const Sizes shape = detail::read_plain_list<std::int64_t>(in);
  const auto byte_count = in.read<std::uint64_t>();
  try {
    check_byte_count(dtype, shape, byte_count);
  } catch (const Error& error) {
    in.fail(error.what());
  }
  in.read_array(0, kBlockAlignment);  // Skips the padding.
  const std::span<const std::byte> bytes = in.read_array(byte_count, 1);
  if (dtype == DType::boolean) detail::check_values<bool>(in, bytes);
  const std::shared_ptr<const void> owner =
      is_aligned(bytes.data(), kBlockAlignment) ? in.owner_for(bytes.size()) : nullptr;
  return {dtype,
          {shape.begin(), shape.end()},
          owner ? Buffer<std::byte>::adopt(bytes, owner) : copy_elements(bytes)};
}

}  // namespace rollcall
