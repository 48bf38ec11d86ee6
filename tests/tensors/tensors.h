#pragma once

#include <rollcall/tensor.h>

#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

namespace rollcall::test {

using Sizes = std::vector<std::int64_t>;

inline Sizes shape_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

template <class T>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.as<T>().begin(), tensor.as<T>().end()};
}

/// An f32 tensor that holds 0, 1, 2 and so on.
inline Tensor counting(const Tensor::Shape& shape) {
  Tensor tensor(DType::f32, shape);
  std::iota(tensor.as<float>().begin(), tensor.as<float>().end(), 0.0F);
  return tensor;
}

inline bool are_equal(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && shape_of(a) == shape_of(b) && a.nbytes() == b.nbytes() &&
         (a.nbytes() == 0 || std::memcmp(a.data(), b.data(), a.nbytes()) == 0);
}

inline std::vector<DType> every_dtype() {
  std::vector<DType> all;
  for (int index = 0; index <= static_cast<int>(DType::c128); ++index)
    all.push_back(static_cast<DType>(index));
  return all;
}

}  // namespace rollcall::test
