// Between arrays that have DLPack or the buffer protocol, and the library's tensors.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <map>

#include "bindings.h"
#include "values.h"

namespace rollcall::python {
namespace {

using Code = nb::dlpack::dtype_code;

// By DType.
constexpr std::array kCodes{Code::Bool,   Code::Int,   Code::Int,   Code::Int,     Code::Int,
                            Code::UInt,   Code::UInt,  Code::UInt,  Code::UInt,    Code::Float,
                            Code::Bfloat, Code::Float, Code::Float, Code::Complex, Code::Complex};

nb::dlpack::dtype to_dlpack_type(DType dtype) {
  return {static_cast<std::uint8_t>(kCodes[static_cast<std::size_t>(dtype)]),
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

// The tensors behind the living results of shared_array(), by address. The GIL guards it.
std::map<const void*, Tensor>& shared_tensors() {
  static auto* const tensors = new std::map<const void*, Tensor>();
  return *tensors;
}

std::shared_ptr<const void> find_shared_owner(const void* first) {
  const auto after = shared_tensors().upper_bound(first);
  if (after == shared_tensors().begin()) return nullptr;
  const Tensor& tensor = std::prev(after)->second;
  return first < static_cast<const std::byte*>(tensor.data()) + tensor.nbytes() ? tensor.owner() : nullptr;
}

nb::object export_array(const Tensor& tensor, nb::handle owner) {
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::array_api>(const_cast<void*>(tensor.data()), shape.size(), shape.data(), owner,
                                    nullptr, to_dlpack_type(tensor.dtype()))
      .cast();
}

nb::object make_shared_array(const std::vector<std::int64_t>& shape, const std::string& name) {
  for (std::size_t i = 0; i < kCodes.size(); ++i) {
    if (to_string(static_cast<DType>(i)) != name) continue;
    Tensor tensor = Tensor::shared(static_cast<DType>(i), shape);
    if (tensor.nbytes() == 0) return to_array(tensor);
    shared_tensors().emplace(tensor.data(), tensor);
    return export_array(
        tensor, nb::capsule(tensor.data(), [](void* first) noexcept { shared_tensors().erase(first); }));
  }
  throw Error(ErrorCode::invalid_argument, "a shared array cannot have the dtype '" + name + "'");
}

}  // namespace

DType dtype_of_array(nb::dlpack::dtype type) {
  for (std::size_t i = 0; i < kCodes.size(); ++i) {
    if (to_dlpack_type(static_cast<DType>(i)) == type) return static_cast<DType>(i);
  }
  PyErr_Format(PyExc_TypeError, "an array with DLPack's type code %d and %d bits cannot be sent", type.code,
               type.bits);
  throw nb::python_error();
}

Tensor to_tensor(const ReadOnlyArray& array, bool must_own) {
  const DType dtype = dtype_of_array(array.dtype());
  const std::span shape(array.shape_ptr(), array.ndim());
  const std::span strides(array.stride_ptr(), array.ndim());
  bool can_share = reinterpret_cast<std::uintptr_t>(array.data()) % size_of(dtype) == 0;
  std::int64_t run = 1;
  for (std::size_t i = shape.size(); i-- > 0; run *= shape[i])
    can_share &= shape[i] == 1 || strides[i] == run;
  const std::shared_ptr<const void> owner = find_shared_owner(array.data());
  if (can_share && (owner || !must_own)) return Tensor::adopt(dtype, shape, array.data(), owner);
  return Tensor::copy_of(dtype, shape, array.data(), strides);
}

nb::object to_array(const Tensor& tensor) {
  return export_array(tensor, nb::capsule(new Tensor(tensor),
                                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); }));
}

void bind_arrays(nb::module_& module) { module.def("shared_array", make_shared_array); }

}  // namespace rollcall::python
