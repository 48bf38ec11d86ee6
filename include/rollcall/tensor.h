#pragma once

#include <rollcall/buffer.h>
#include <rollcall/codec.h>
#include <rollcall/detail/collective_array.h>
#include <rollcall/float16.h>

#include <bit>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rollcall {

/// The type of a tensor's elements. The positions are part of the wire format.
enum class DType { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, c64, c128 };

/// The name as it is spelled above.
std::string_view to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

/// The bytes of one element. Throws invalid_argument for a value that is no DType.
std::size_t size_of(DType dtype);

/// The DType of a C++ type: bool, an integer, Float16, BFloat16, float, double, or a complex float or double.
template <class Element>
constexpr DType dtype_of() {
  using T = std::remove_cv_t<Element>;
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) <= 8) {
    const DType smallest = std::is_signed_v<T> ? DType::i8 : DType::u8;
    return static_cast<DType>(static_cast<int>(smallest) + std::countr_zero(sizeof(T)));
  } else if constexpr (std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>) {
    return std::is_same_v<T, Float16> ? DType::f16 : DType::bf16;
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return sizeof(T) == 4 ? DType::f32 : DType::f64;
  } else {
    static_assert(std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>,
                  "rollcall: a Tensor has no elements of this type");
    return sizeof(T) == 8 ? DType::c64 : DType::c128;
  }
}

/// A reference-counted array with a type and a shape. Its elements are contiguous, and the last dimension
/// changes fastest. Copies share them. It travels as a Buffer does, so the elements must not be written to
/// once the tensor has been sent or returned.
///
/// Whatever takes a shape throws invalid_argument if that has a negative size, more than 64 dimensions, or
/// more bytes than can be counted. The shape {} is that of a single value.
class Tensor {
 public:
  /// Sizes, which are copied from a braced list or from any array of int64_t.
  struct Shape : std::vector<std::int64_t> {
    Shape(std::initializer_list<std::int64_t> sizes = {}) : vector(sizes) {}

    template <std::convertible_to<std::span<const std::int64_t>> Array>
    Shape(const Array& sizes) : vector(std::begin(sizes), std::end(sizes)) {}
  };

  /// An f32 tensor of shape {0}.
  Tensor() = default;

  /// The elements are aligned to 64 bytes, and not zero-filled.
  Tensor(DType dtype, const Shape& shape);

  /// The same in shared memory, as Buffer::shared() describes.
  static Tensor shared(DType dtype, const Shape& shape);

  /// Shares memory that `owner` keeps alive. The owner is released with the last copy, on any thread. Throws
  /// invalid_argument if the pointer is null or misaligned for the type.
  static Tensor adopt(DType dtype, const Shape& shape, const void* elements,
                      const std::shared_ptr<const void>& owner);

  /// The same, which also throws if the shape disagrees with the number of bytes.
  static Tensor adopt(DType dtype, const Shape& shape, std::span<const std::byte> bytes,
                      const std::shared_ptr<const void>& owner);

  /// Copies elements that lie `strides[i]` elements apart in dimension i. A stride may be zero or negative.
  static Tensor copy_of(DType dtype, const Shape& shape, const void* first, const Shape& strides);

  /// A copy with elements of its own.
  Tensor clone() const;

  DType dtype() const { return dtype_; }
  std::span<const std::int64_t> shape() const;
  std::size_t size() const { return nbytes() / size_of(dtype_); }  ///< The number of elements.
  std::size_t nbytes() const { return bytes_.size(); }
  void* data() { return bytes_.data(); }
  const void* data() const { return bytes_.data(); }

  /// All the elements, which the span does not keep alive. Throws invalid_argument unless T stands for this
  /// tensor's dtype.
  template <class T>
  std::span<T> as() {
    return {static_cast<T*>(data()), size_as(dtype_of<T>())};
  }

  template <class T>
  std::span<const T> as() const {
    return {static_cast<const T*>(data()), size_as(dtype_of<T>())};
  }

  /// Keeps the elements alive.
  std::shared_ptr<const void> owner() const { return bytes_.owner(); }

 private:
  friend struct Codec<Tensor>;

  Tensor(DType dtype, std::vector<std::int64_t> shape, Buffer<std::byte> bytes)
      : dtype_(dtype), shape_(std::move(shape)), bytes_(std::move(bytes)) {}

  std::size_t size_as(DType wanted) const;

  DType dtype_ = DType::f32;
  std::vector<std::int64_t> shape_;
  Buffer<std::byte> bytes_;
};

/// Writes the type and the shape, as "f32[1024, 768]".
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

namespace detail {

NumberType number_type_of(DType dtype);

/// Encodes a contiguous tensor of any class. `owner` is as for Writer::write_array().
void write_tensor(Writer& out, DType dtype, std::span<const std::int64_t> shape, const void* elements,
                  std::shared_ptr<const void> owner);

template <>
struct TensorTraits<Tensor> {
  static NumberArray elements(Tensor& tensor) {
    return {{static_cast<std::byte*>(tensor.data()), tensor.nbytes()},
            number_type_of(tensor.dtype()),
            tensor.shape(),
            tensor.owner()};
  }
};

}  // namespace detail

template <>
struct Codec<Tensor> : detail::BuiltInCodec<> {
  static std::string describe() { return "tensor"; }
  static void encode(Writer& out, const Tensor& tensor) {
    detail::write_tensor(out, tensor.dtype(), tensor.shape(), tensor.data(), tensor.owner());
  }
  static Tensor decode(Reader& in);
};

}  // namespace rollcall
