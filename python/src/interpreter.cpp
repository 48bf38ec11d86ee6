#include "interpreter.h"

#include <pthread.h>
#include <rollcall/log.h>
#include <unistd.h>

#include <atomic>
#include <chrono>

#include "bindings.h"
#include "values.h"

namespace rollcall::python {
namespace {

// How long an exiting interpreter waits for handlers. Most end sooner, and one that never does must not stop
// the exit.
constexpr std::chrono::milliseconds kLongestExitWait{500};

std::atomic<bool> is_exiting{false};
std::atomic<int> threads_in_python{0};
PyObject* hooks = nullptr;  // Set once, on import.

// Before 3.14, an interpreter that is being finalised ends any thread that wants the GIL, with
// pthread_exit(). Unwinding the library's frames would abort the process, so this puts the thread to sleep
// instead.
template <class Step>
[[gnu::noinline]] auto or_sleep_for_ever(Step step) {
  struct Sleeper {
    ~Sleeper() {
      if (!is_unwinding) return;
      for (;;) ::pause();
    }
    bool is_unwinding = true;
  } sleeper;
  const auto result = step();
  sleeper.is_unwinding = false;
  return result;
}

void take_gil_back(PyThreadState* state) {
  or_sleep_for_ever([state] { return PyEval_RestoreThread(state), true; });
}

bool try_to_enter_python() {
  ++threads_in_python;
  if (!is_exiting) return true;
  --threads_in_python;
  return false;
}

// Making a state for each call would take longer than the call, and would empty each threading.local.
struct KeptThreadState {
  ~KeptThreadState() {
    if (!try_to_enter_python()) return;
    take_gil_back(state);
    or_sleep_for_ever([this] { return PyGILState_Release(outermost), true; });
    --threads_in_python;
  }

  const PyGILState_STATE outermost = or_sleep_for_ever(PyGILState_Ensure);
  PyThreadState* const state = PyEval_SaveThread();
};

// An exception that a handler raises stays set, for throw_if_signal_raised().
bool run_signal_handlers() {
  if (!is_main_thread()) return false;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool has_raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return has_raised;
}

bool log_to_python(LogLevel level, std::string_view line) try {
  with_gil([&] { call_python(hook("log"), static_cast<int>(level), to_str(line)); });
  return true;
} catch (const std::exception&) {
  return false;
}

// From now on no thread of the library's enters Python, and objects that those threads drop are leaked.
void prepare_to_exit() {
  const WithoutGil released;
  flush_log();
  is_exiting = true;
  const auto limit = std::chrono::steady_clock::now() + kLongestExitWait;
  while (threads_in_python > 0 && std::chrono::steady_clock::now() < limit)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

nb::object to_python_error(const Error& error) {
  return call_python(hook("make_error"), to_str(to_string(error.code())), to_str(error.what()),
                     to_str(error.worker()), to_str(error.function()),
                     error.cause() != nullptr ? to_python_error(*error.cause()) : nb::none());
}

void raise_in_python(const std::exception_ptr& failure, void*) {
  try {
    std::rethrow_exception(failure);
  } catch (const dynamic::Mismatch& mismatch) {
    PyErr_SetObject(mismatch.is_out_of_range() ? PyExc_OverflowError : PyExc_TypeError,
                    to_str(mismatch.what()).ptr());
  } catch (const Error& error) {
    const nb::object raised = to_python_error(error);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

WithGil::WithGil() {
  if (!try_to_enter_python()) throw Error(ErrorCode::not_initialized, "the Python interpreter is exiting");
  if (PyGILState_GetThisThreadState() == nullptr) [[maybe_unused]]
    thread_local const KeptThreadState kept;
  state_ = or_sleep_for_ever(PyGILState_Ensure);
}

WithGil::~WithGil() {
  PyGILState_Release(state_);
  --threads_in_python;
}

Held::Held(nb::handle object)
    : object_(object.inc_ref().ptr(), [](PyObject* dropped) {
        try {
          const WithGil gil;
          or_sleep_for_ever([dropped] { return Py_DecRef(dropped), true; });
        } catch (const Error&) {
          // The interpreter is exiting.
        }
      }) {}

nb::object apply(nb::handle function, nb::handle arguments) {
  PyObject* const result =
      or_sleep_for_ever([&] { return PyObject_Call(function.ptr(), arguments.ptr(), nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object hook(const char* name) { return nb::getattr(hooks, name); }

WithoutGil::WithoutGil() : state_(PyEval_SaveThread()), check_(run_signal_handlers) {}

WithoutGil::~WithoutGil() { take_gil_back(state_); }

bool is_main_thread() { return ::gettid() == ::getpid(); }

std::exception_ptr to_library_exception(nb::handle exception) {
  const nb::object facts = call_python(hook("describe_exception"), exception);
  const std::string text = to_text(facts[0]);
  if (facts[1].is_none()) return std::make_exception_ptr(std::runtime_error(text));
  return std::make_exception_ptr(
      Error(static_cast<ErrorCode>(nb::cast<int>(facts[1])), text, to_text(facts[2]), to_text(facts[3])));
}

void bind_interpreter(nb::module_& module) {
  ::pthread_atfork(nullptr, nullptr, [] { threads_in_python = 0; });
  nb::register_exception_translator(raise_in_python);
  module.def("set_hooks", [](nb::handle given) { hooks = given.inc_ref().ptr(); });
  module.def("set_log_level",
             [](int lowest) { set_log_handler(log_to_python, static_cast<LogLevel>(lowest)); });
  module.def("prepare_to_exit", prepare_to_exit);
}

}  // namespace rollcall::python
