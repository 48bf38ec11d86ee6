#pragma once

#include <nanobind/ndarray.h>
#include <rollcall/value.h>

#include <string>
#include <string_view>
#include <vector>

#include "interpreter.h"

// Between Python's objects and the library's values. All of it needs the GIL, and throws nb::python_error.
namespace rollcall::python {

using ReadOnlyArray = nb::ndarray<nb::ro, nb::device::cpu>;

/// Bytes that are no UTF-8 become surrogates, as in file names, and come back unchanged.
nb::object to_str(std::string_view text);
std::string to_text(nb::handle str);

class ValueMaker {
 public:
  enum class Arrays {
    borrow,  ///< The values may be used only while this object lives.
    copy,    ///< All but those in shared memory.
  };

  /// Only values that go to Python, which can unpickle them, `may_pickle`.
  ValueMaker(Arrays arrays, bool may_pickle) : arrays_(arrays), may_pickle_(may_pickle) {}

  dynamic::Value make(nb::handle object, int depth = 0);
  std::vector<dynamic::Value> make_each(nb::handle iterable, int depth = 0);

 private:
  dynamic::Value make_bytes(nb::handle bytes);
  dynamic::Value make_map(nb::handle dict, int depth);
  dynamic::Value make_other(nb::handle object, int depth);

  const Arrays arrays_;
  const bool may_pickle_;
  std::vector<nb::object> borrowed_bytes_;
  std::vector<ReadOnlyArray> borrowed_arrays_;
};

nb::object to_object(const dynamic::Value& value);

/// The tensor borrows a contiguous array's elements unless `must_own`.
Tensor to_tensor(const ReadOnlyArray& array, bool must_own);

/// An object with DLPack and the buffer protocol, which shares the elements.
nb::object to_array(const Tensor& tensor);

DType dtype_of_array(nb::dlpack::dtype type);

/// What stands for the end of a stream.
nb::handle end_of_stream();

}  // namespace rollcall::python
