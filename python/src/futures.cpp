#include "futures.h"

#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace rollcall::python {
namespace {

struct PythonPromise {
  /// False if it has been settled already.
  bool settle(nb::object PythonFuture::*place, nb::handle outcome, const std::exception_ptr& failure) const {
    auto& target = nb::cast<PythonFuture&>(future);
    if (target.done.ready()) return false;
    target.*place = nb::borrow(outcome);
    return failure ? promise.set_exception(failure) : promise.set_value();
  }

  std::array<nb::object*, 1> objects() { return {&future}; }

  Promise<void> promise;
  nb::object future = nb::cast(PythonFuture{promise.future()});
};

// Lets the garbage collector follow, and break, a T's references.
template <class T>
nb::type_slots collected() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    for (nb::object* const object : nb::inst_ptr<T>(self)->objects()) Py_VISIT(object->ptr());
    return 0;
  };
  const inquiry clear = [](PyObject* self) {
    if (!nb::inst_ready(self)) return 0;
    for (nb::object* const object : nb::inst_ptr<T>(self)->objects()) *object = nb::object();
    return 0;
  };
  static const std::array<PyType_Slot, 3> slots{{{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                                 {Py_tp_clear, reinterpret_cast<void*>(clear)},
                                                 {}}};
  return nb::type_slots(slots.data());
}

nb::object when_ready(nb::handle source, const nb::callable& continuation) {
  nb::object next = nb::cast(PythonFuture{});
  const auto run = [next = Held(next), continuation = Held(continuation)](nb::handle completed) {
    auto& target = nb::cast<PythonFuture&>(next.get());
    try {
      nb::object result = call_python(continuation.get(), completed);
      if (nb::isinstance<PythonFuture>(result)) return nb::cast<PythonFuture&>(target.inner = result).done;
      target.value = std::move(result);
    } catch (const nb::python_error& raised) {
      target.exception = nb::borrow(raised.value());
      throw;
    }
    const Promise<void> complete;
    complete.set_value();
    return complete.future();
  };
  // The continuation needs the GIL, so it cannot run before this assignment.
  nb::cast<PythonFuture&>(next).done = when_complete(source, run);
  return next;
}

std::size_t wait_for_any(const std::vector<PythonFuture*>& futures) {
  std::vector<Future<void>> all;
  all.reserve(futures.size());
  for (const PythonFuture* const future : futures)
    all.push_back(future != nullptr ? future->done : Future<void>());
  return without_gil([&] { return wait_any(all); });
}

auto in_python(const char* name) {
  return [name](nb::handle future, const nb::callable& function) {
    return call_python(hook(name), future, function);
  };
}

}  // namespace

nb::object PythonFuture::wait() {
  try {
    without_gil([this] { done.wait(); });
  } catch (const nb::python_error&) {
    throw;
  } catch (const std::exception&) {
    // The library's failure has only the text of what Python raised.
    if (inner.is_valid() && nb::cast<PythonFuture&>(inner).done.ready())
      nb::cast<PythonFuture&>(inner).wait();
    if (!exception.is_valid()) throw;
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
    throw nb::python_error();
  }
  if (inner.is_valid()) return nb::cast<PythonFuture&>(inner).wait();
  if (!value.is_valid() && fetch) {
    nb::object fetched = fetch();  // It may let another thread in.
    if (!value.is_valid()) value = std::move(fetched);
  }
  return value.is_valid() ? value : nb::none();
}

void bind_futures(nb::module_& module) {
  nb::class_<PythonFuture>(
      module, "Future", nb::is_generic(), nb::is_weak_referenceable(), collected<PythonFuture>(),
      "A result that may not be there yet. It can be awaited. Dropping it neither blocks nor cancels.")
      .def("wait", &PythonFuture::wait,
           "Blocks, then returns the value or raises the failure. It may be repeated.")
      .def(
          "done", [](const PythonFuture& self) { return without_gil([&] { return self.done.ready(); }); },
          "Whether it is complete, failed or not.")
      .def(
          "wait_for",
          [](const PythonFuture& self, Duration patience) {
            return without_gil([&] { return self.done.wait_for(patience); });
          },
          nb::arg("seconds"), "The same after waiting for up to that long.")
      .def(
          "cancel", [](const PythonFuture& self) { without_gil([&] { self.done.cancel(); }); },
          "Fails it with Cancelled, unless it is complete. A call that has not started will not run.")
      .def(
          "ignore", [](const PythonFuture& self) { self.done.ignore(); },
          "Says that a failure does not matter, so that it is not logged.")
      .def("when_ready", when_ready, nb::arg("continuation"),
           "Calls continuation(future) on a pool thread once it is complete, and gives a future of the "
           "result.")
      .def("then", in_python("then"), nb::arg("continuation"),
           "The same with continuation(value). A failure skips it and is passed on.")
      .def("recover", in_python("recover"), nb::arg("recovery"),
           "The same with recovery(exception). A value skips it and is passed on.")
      .def("__await__", [](nb::handle self) { return call_python(hook("await_future"), self); });

  nb::class_<PythonPromise>(
      module, "Promise", nb::is_generic(), collected<PythonPromise>(),
      "Completes a future from any thread. If it is dropped unset, the future fails with Cancelled.")
      .def(nb::init<>())
      .def("future", [](const PythonPromise& self) { return self.future; })
      .def(
          "set_value",
          [](const PythonPromise& self, nb::handle value) {
            return self.settle(&PythonFuture::value, value, nullptr);
          },
          nb::arg("value").none() = nb::none(),
          "Returns False, and changes nothing, if the future is complete already.")
      .def(
          "set_exception",
          [](const PythonPromise& self, nb::handle exception) {
            if (!PyExceptionInstance_Check(exception.ptr()))
              throw nb::type_error("set_exception needs an exception object");
            return self.settle(&PythonFuture::exception, exception, to_library_exception(exception));
          },
          nb::arg("exception"), "The same for a failure.");

  module.def("wait_any", wait_for_any);
}

}  // namespace rollcall::python
