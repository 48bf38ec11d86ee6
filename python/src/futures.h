#pragma once

#include <array>
#include <functional>

#include "interpreter.h"

namespace rollcall::python {

/// Python's rollcall.Future. The library's future only says when it is complete. A value or an exception that
/// Python has made is kept here, where the garbage collector can see it. The GIL guards it.
struct PythonFuture {
  /// Blocks, and gives the value or throws the failure.
  nb::object wait();

  std::array<nb::object*, 3> objects() { return {&value, &exception, &inner}; }

  Future<void> done;
  std::function<nb::object()> fetch{};  ///< Converts a value of the library's, once `done` has succeeded.
  nb::object value{};
  nb::object exception{};
  nb::object inner{};  ///< The future that a continuation has returned.
};

/// Runs `continuation` with the GIL once a PythonFuture is complete, and gives a future of what it returns.
template <class Continuation>
auto when_complete(nb::handle future, Continuation continuation) {
  return nb::cast<PythonFuture&>(future).done.when_ready(
      [held = Held(future), continuation](const Future<void>&) {
        return with_gil([&] { return continuation(held.get()); });
      });
}

/// future.wait() as Python would call it, so that any failure is an nb::python_error.
inline nb::object outcome_of(nb::handle future) { return call_python(future.attr("wait")); }

}  // namespace rollcall::python
