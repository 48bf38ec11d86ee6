#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <rollcall/error.h>
#include <rollcall/tensor.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>

// Makes libtorch's at::Tensor an argument, a result, and the array of a collective. Its signature is that of
// rollcall::Tensor, so each side may use either. Only the values travel, not the autograd history. A program
// that includes this header links libtorch itself.
namespace rollcall {
namespace detail {

/// In the order of DType.
inline constexpr std::array kTorchTypes{at::kBool,   at::kChar,         at::kShort,        at::kInt,
                                        at::kLong,   at::kByte,         at::kUInt16,       at::kUInt32,
                                        at::kUInt64, at::kHalf,         at::kBFloat16,     at::kFloat,
                                        at::kDouble, at::kComplexFloat, at::kComplexDouble};

/// Why a tensor cannot travel, or "".
inline std::string find_problem(const at::Tensor& tensor) {
  if (!tensor.defined())
    return "the at::Tensor is undefined; use a std::optional for one that may be missing";
  if (!tensor.is_cpu()) return "the at::Tensor is on the device " + tensor.device().str() + "; use its cpu()";
  if (tensor.layout() != at::kStrided || tensor.is_nested())
    return "the at::Tensor is sparse, nested or opaque; use a dense one";
  if (std::ranges::count(kTorchTypes, tensor.scalar_type()) == 0)
    return std::string("no DType stands for an at::Tensor of ") + c10::toString(tensor.scalar_type());
  if (tensor.numel() != 0 &&
      (!tensor.has_storage() || tensor.storage().data() == nullptr || tensor.storage().nbytes() == 0))
    return "the at::Tensor has no memory behind its elements";
  return {};
}

/// Throws invalid_argument if the tensor cannot travel.
inline DType checked_dtype(const at::Tensor& tensor) {
  if (const std::string problem = find_problem(tensor); !problem.empty())
    throw Error(ErrorCode::invalid_argument, problem);
  return static_cast<DType>(std::ranges::find(kTorchTypes, tensor.scalar_type()) - kTorchTypes.begin());
}

/// Whether the memory holds the values as they are. libtorch conjugates and negates by only setting a flag.
inline bool is_laid_out_plainly(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

template <>
struct TensorTraits<at::Tensor> {
  static NumberArray elements(const at::Tensor& tensor) {
    std::string problem = find_problem(tensor);
    if (problem.empty() && !is_laid_out_plainly(tensor)) {
      problem = tensor.is_contiguous() ? "the at::Tensor needs resolve_conj() or resolve_neg()"
                                       : "the at::Tensor is not contiguous";
    }
    if (!problem.empty()) return {.bytes = {}, .type = number_type<float>(), .problem = problem};
    return {{static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()},
            number_type_of(checked_dtype(tensor)),
            {tensor.sizes().data(), tensor.sizes().size()},
            std::make_shared<const c10::Storage>(tensor.storage())};  // set_data() takes it from the tensor.
  }
};

}  // namespace detail

/// Shares the elements of a contiguous tensor, and copies those of any other. Throws invalid_argument for a
/// tensor that is undefined, sparse or not on the CPU, or whose type has no DType.
inline Tensor from_torch(const at::Tensor& tensor) {
  const DType dtype = detail::checked_dtype(tensor);
  const auto plain =
      std::make_shared<const at::Tensor>(tensor.detach().resolve_conj().resolve_neg().contiguous());
  return Tensor::adopt(dtype, plain->sizes().vec(), plain->const_data_ptr(), plain);
}

/// Shares the elements. The result cannot be resized.
inline at::Tensor to_torch(Tensor tensor) {
  return at::from_blob(
      tensor.data(), {tensor.shape().data(), tensor.shape().size()}, [owner = tensor.owner()](void*) {},
      at::TensorOptions().dtype(detail::kTorchTypes.at(static_cast<std::size_t>(tensor.dtype()))));
}

/// As with a std::vector, rpc_async() copies the elements and rpc_sync() does not. A handler's result is sent
/// from where it lies after the handler has returned, so return a clone() of a tensor that will be changed.
template <>
struct Codec<at::Tensor> : detail::BuiltInCodec<> {
  static std::string describe() { return Codec<Tensor>::describe(); }

  static void encode(Writer& out, const at::Tensor& tensor) {
    const DType dtype = detail::checked_dtype(tensor);
    if (!detail::is_laid_out_plainly(tensor)) return out.write(from_torch(tensor));
    detail::write_tensor(out, dtype, {tensor.sizes().data(), tensor.sizes().size()}, tensor.const_data_ptr(),
                         nullptr);
  }

  static at::Tensor decode(Reader& in) { return to_torch(in.read<Tensor>()); }
};

}  // namespace rollcall
