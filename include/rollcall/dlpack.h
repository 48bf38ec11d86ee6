#pragma once

// Exchanges tensors with other array libraries through DLPack, without a copy. It needs DLPack's own header,
// version 0.6 or later: either <dlpack/dlpack.h>, or a library's copy that has been included before this one.
#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#include <rollcall/error.h>
#include <rollcall/tensor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace rollcall {
namespace detail {

inline DLDataType to_dlpack_type(DType dtype) {
  constexpr std::uint8_t kBoolCode = 6;  // Headers before version 0.8 have no name for it.
  using Kind = NumberType::Kind;
  const NumberType type = number_type_of(dtype);
  const auto with_code = [&](std::uint8_t code) {
    return DLDataType{code, static_cast<std::uint8_t>(8 * type.size), 1};
  };
  switch (type.kind) {
    case Kind::floating:
      return with_code(kDLFloat);
    case Kind::signed_integer:
      return with_code(kDLInt);
    case Kind::unsigned_integer:
      return with_code(kDLUInt);
    case Kind::brain_floating:
      return with_code(kDLBfloat);
    case Kind::complex:
      return with_code(kDLComplex);
    default:
      return with_code(kBoolCode);
  }
}

inline DType from_dlpack_type(DLDataType type) {
  for (int index = 0; index <= static_cast<int>(DType::c128); ++index) {
    const DLDataType known = to_dlpack_type(static_cast<DType>(index));
    if (known.code == type.code && known.bits == type.bits && known.lanes == type.lanes)
      return static_cast<DType>(index);
  }
  throw Error(ErrorCode::invalid_argument,
              "no DType stands for DLPack's type code " + std::to_string(type.code) + " with " +
                  std::to_string(type.bits) + " bits and " + std::to_string(type.lanes) + " lanes");
}

/// The strides of a contiguous tensor, in elements.
inline std::vector<std::int64_t> contiguous_strides(std::span<const std::int64_t> shape) {
  std::vector<std::int64_t> strides(shape.size());
  std::uint64_t stride = 1;  // Unsigned, since the shape may not have been checked yet.
  for (std::size_t i = shape.size(); i-- > 0; stride *= static_cast<std::uint64_t>(shape[i]))
    strides[i] = static_cast<std::int64_t>(stride);
  return strides;
}

template <class Managed>
Tensor import_dlpack(Managed* managed, bool is_read_only) {
  if (managed == nullptr) throw Error(ErrorCode::invalid_argument, "from_dlpack was given a null pointer");
  const DLTensor& source = managed->dl_tensor;
  if (source.device.device_type != kDLCPU && source.device.device_type != kDLCUDAHost) {
    throw Error(ErrorCode::invalid_argument, "the tensor is on a device of DLPack's type " +
                                                 std::to_string(source.device.device_type) +
                                                 "; copy it to the CPU's memory first");
  }
  if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr))
    throw Error(ErrorCode::invalid_argument, "from_dlpack was given a tensor without a shape");
  const DType dtype = from_dlpack_type(source.dtype);
  const std::span<const std::int64_t> shape(source.shape, static_cast<std::size_t>(source.ndim));
  const std::vector<std::int64_t> contiguous = contiguous_strides(shape);
  const std::span<const std::int64_t> strides(source.strides != nullptr ? source.strides : contiguous.data(),
                                              shape.size());
  const char* const first =
      source.data != nullptr ? static_cast<const char*>(source.data) + source.byte_offset : nullptr;
  bool can_share = !is_read_only && reinterpret_cast<std::uintptr_t>(first) % size_of(dtype) == 0;
  for (std::size_t i = 0; i < shape.size(); ++i) can_share &= shape[i] == 1 || strides[i] == contiguous[i];

  // The owner gets the source only once nothing can throw any more.
  struct Owner {
    ~Owner() {
      if (taken != nullptr && taken->deleter != nullptr) taken->deleter(taken);
    }
    Managed* taken = nullptr;
  };
  const auto owner = std::make_shared<Owner>();
  Tensor tensor =
      can_share ? Tensor::adopt(dtype, shape, first, owner) : Tensor::copy_of(dtype, shape, first, strides);
  owner->taken = managed;
  return tensor;
}

template <class Managed>
Managed* export_dlpack(Tensor&& tensor) {
  struct Exported {
    Tensor tensor;
    std::vector<std::int64_t> strides = contiguous_strides(tensor.shape());
    Managed managed{};
  };
  auto* const exported = new Exported{std::move(tensor)};
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](Managed* self) { delete static_cast<Exported*>(self->manager_ctx); };
  DLTensor& target = exported->managed.dl_tensor;
  target.data = exported->tensor.data();
  target.device = {kDLCPU, 0};
  target.ndim = static_cast<int>(exported->strides.size());
  target.dtype = to_dlpack_type(exported->tensor.dtype());
  target.shape = const_cast<std::int64_t*>(exported->tensor.shape().data());
  target.strides = exported->strides.data();
  return &exported->managed;
}

}  // namespace detail

/// Takes over a tensor, and calls its deleter with the last copy of the result, on any thread. One that is
/// not contiguous is copied, and its deleter is called at once. Throws invalid_argument for a tensor that is
/// not in the CPU's memory, or whose type or shape is unusable; the tensor then stays the caller's.
inline Tensor from_dlpack(DLManagedTensor* managed) { return detail::import_dlpack(managed, false); }

/// Shares the elements. Whoever gets the result must call its deleter.
inline DLManagedTensor* to_dlpack(Tensor tensor) {
  return detail::export_dlpack<DLManagedTensor>(std::move(tensor));
}

#ifdef DLPACK_MAJOR_VERSION
/// The same for DLPack 1. A tensor that is marked as read-only is copied.
inline Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  if (managed != nullptr && managed->version.major != DLPACK_MAJOR_VERSION) {
    throw Error(ErrorCode::invalid_argument,
                "from_dlpack was given a tensor of DLPack version " + std::to_string(managed->version.major));
  }
  return detail::import_dlpack(managed,
                               managed != nullptr && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0);
}

inline DLManagedTensorVersioned* to_dlpack_versioned(Tensor tensor) {
  auto* const managed = detail::export_dlpack<DLManagedTensorVersioned>(std::move(tensor));
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  return managed;
}
#endif

}  // namespace rollcall
