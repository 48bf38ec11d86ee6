#pragma once

#include <nanobind/nanobind.h>
#include <rollcall/future.h>
#include <rollcall/interrupt.h>

#include <memory>
#include <optional>
#include <stop_token>
#include <thread>
#include <type_traits>
#include <utility>

// How the library's threads and the interpreter share the interpreter lock (the GIL).
//
// The binding releases the GIL around every call into the library that may wait, and runs no Python code
// inside a codec. So no thread ever waits for the GIL while it holds one of the library's locks. The control
// and timer threads never need the GIL at all, which is why a handler that keeps it loses nobody.
namespace rollcall::python {

namespace nb = nanobind;

/// Takes the GIL, on any thread. A thread that Python has not started keeps its Python state until it ends.
class WithGil {
 public:
  /// Throws not_initialized once the interpreter is exiting.
  WithGil();
  WithGil(const WithGil&) = delete;
  ~WithGil();

 private:
  PyGILState_STATE state_;
};

/// A Python object that may be copied and dropped on any thread, without the GIL.
class Held {
 public:
  explicit Held(nb::handle object);
  nb::handle get() const { return object_.get(); }

 private:
  std::shared_ptr<PyObject> object_;
};

/// Calls a Python function with a tuple of arguments. Throws nb::python_error.
nb::object apply(nb::handle function, nb::handle arguments);

template <class... Arguments>
nb::object call_python(nb::handle function, Arguments&&... arguments) {
  return apply(function, nb::make_tuple(std::forward<Arguments>(arguments)...));
}

/// A function of the module rollcall._hooks, which has the parts of the binding that are written in Python.
nb::object hook(const char* name);

/// Releases the GIL. On the main thread, the library's waits meanwhile run Python's signal handlers, and end
/// if one of those raises.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* const state_;
  const InterruptCheck check_;
};

/// Throws what a signal handler has raised during a wait.
inline void throw_if_signal_raised() {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
}

template <class Work>
auto without_gil(Work&& work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    without_gil([&] { return work(), true; });
  } else {
    std::optional<decltype(work())> result;
    try {
      const WithoutGil released;
      result.emplace(work());
    } catch (...) {
      throw_if_signal_raised();
      throw;
    }
    throw_if_signal_raised();
    return std::move(*result);
  }
}

bool is_main_thread();

template <class Work>
auto start_on_own_thread(Work work) {
  using Result = decltype(work());
  const Promise<Result> promise;
  std::thread([promise, work = std::move(work)] {
    try {
      if constexpr (std::is_void_v<Result>) {
        work();
        promise.set_value();
      } else {
        promise.set_value(work());
      }
    } catch (...) {
      promise.set_exception(std::current_exception());
    }
  }).detach();
  return promise.future();
}

/// For work that asks no InterruptCheck. The main thread leaves it to another, so that Ctrl-C can end the
/// wait. `work` then gets a request on its stop token and is left to finish, so it must own all that it uses.
template <class Work>
auto run_interruptibly(Work work) {
  return without_gil([&] {
    if (!is_main_thread()) return work(std::stop_token());
    std::stop_source interrupted;
    try {
      return start_on_own_thread(
                 [work = std::move(work), stop = interrupted.get_token()] { return work(stop); })
          .get();
    } catch (const Error&) {
      interrupted.request_stop();
      throw;
    }
  });
}

/// What Python raised, as an exception that the library can keep and send.
std::exception_ptr to_library_exception(nb::handle exception);

/// Runs `work` with the GIL, and turns what Python raises into such an exception.
template <class Work>
auto with_gil(Work work) {
  const WithGil gil;
  try {
    return work();
  } catch (const nb::python_error& raised) {
    std::rethrow_exception(to_library_exception(raised.value()));
  }
}

}  // namespace rollcall::python

/// A Duration is a number of seconds or a timedelta.
template <>
struct nanobind::detail::type_caster<rollcall::Duration> {
  NB_TYPE_CASTER(rollcall::Duration, const_name("float"))

  bool from_python(handle source, std::uint8_t, cleanup_list*) noexcept {
    const object seconds = hasattr(source, "total_seconds")
                               ? steal(PyObject_CallMethod(source.ptr(), "total_seconds", nullptr))
                               : borrow(source);
    value = rollcall::Duration(seconds.is_valid() ? PyFloat_AsDouble(seconds.ptr()) : 0);
    const bool has_failed = PyErr_Occurred() != nullptr;
    PyErr_Clear();
    return !has_failed;
  }

  static handle from_cpp(rollcall::Duration duration, rv_policy, cleanup_list*) noexcept {
    return PyFloat_FromDouble(duration.count());
  }
};
