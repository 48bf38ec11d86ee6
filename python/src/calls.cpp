#include "calls.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "futures.h"
#include "values.h"

namespace rollcall::python {
namespace {

using dynamic::CallResult;
using dynamic::FunctionType;
using dynamic::ItemReader;
using dynamic::Reference;
using Arrays = ValueMaker::Arrays;

nb::object object_of(const CallResult& result) {
  if (result.is_stream())
    return call_python(hook("make_stream"), without_gil([&] { return result.items(); }));
  return to_object(result.value());
}

nb::object send(nb::handle to, const dynamic::CallRequest& request, std::optional<Duration> timeout,
                bool is_detached) {
  const Reference* const object = nb::isinstance<Reference>(to) ? nb::inst_ptr<Reference>(to) : nullptr;
  const Target target = object != nullptr ? Target(0) : to_target(to, timeout);
  const CallResult result = without_gil([&] {
    CallResult started = object != nullptr
                             ? dynamic::call(*object, request, timeout.value_or(forever), is_detached)
                         : is_detached ? dynamic::call(current_agent(), target.detached(), request)
                                       : dynamic::call(current_agent(), target, request);
    if (request.wait) started.future().wait();
    return started;
  });
  if (request.wait) return object_of(result);
  return nb::cast(PythonFuture{result.future(), [result] { return object_of(result); }});
}

nb::object call(nb::handle to, std::string_view name, const FunctionType& type, nb::handle arguments,
                bool wait, std::optional<Duration> timeout, bool is_detached,
                const CallContext* on_behalf_of) {
  ValueMaker maker(wait ? Arrays::borrow : Arrays::copy, is_untyped(type));
  return send(to, {name, type, maker.make_each(arguments), wait, on_behalf_of}, timeout, is_detached);
}

// Python's rpc_sync and rpc_async. The most common call, of a registered function without keywords, takes
// half as long if no Python code runs for it. Every other call is left to the hook.
template <bool Wait>
nb::object call_function(nb::handle to, nb::handle function, nb::handle arguments, nb::handle keywords,
                         std::optional<Duration> timeout, bool is_detached) {
  static const nb::handle addresses = hook("addresses").release();
  static const nb::handle get_current_call = hook("get_current_call").release();
  const bool is_common = keywords.is_none() && nb::isinstance<nb::tuple>(arguments);
  const nb::object address =
      nb::borrow(is_common ? PyDict_GetItemWithError(addresses.ptr(), function.ptr()) : nullptr);
  PyErr_Clear();  // The function need not be hashable.
  const auto call_in_python = [&] {
    return call_python(hook("call"), to, function, arguments, keywords, Wait, timeout, is_detached);
  };
  if (!address.is_valid()) return call_in_python();

  ValueMaker maker(Wait ? Arrays::borrow : Arrays::copy, true);
  std::array<dynamic::Value, 2> values{{{}, {dynamic::Map{}}}};
  try {
    values[0].data = dynamic::List{maker.make_each(arguments)};
  } catch (const nb::python_error& raised) {
    if (!raised.matches(PyExc_TypeError)) throw;
    return call_in_python();  // Which finds out the argument's name.
  }
  const nb::object context = call_python(get_current_call);
  return send(to,
              {nb::cast<std::string_view>(nb::handle(PyTuple_GetItem(address.ptr(), 0))),
               *nb::inst_ptr<FunctionType>(PyTuple_GetItem(address.ptr(), 1)), values, Wait,
               context.is_none() ? nullptr : nb::inst_ptr<CallContext>(context)},
              timeout, is_detached);
}

template <bool Wait>
void bind_call_function(nb::module_& module, const char* name, const char* description) {
  module.def(name, call_function<Wait>, nb::arg("to").none(), nb::arg("fn").none(),
             nb::arg("args").none() = nb::tuple(), nb::arg("kwargs").none() = nb::none(),
             nb::arg("timeout").none() = nb::none(), nb::kw_only(), nb::arg("detached") = false, description);
}

Reference construct(nb::handle to, std::string_view name, const FunctionType& type, nb::handle arguments,
                    std::optional<Duration> timeout, const CallContext* on_behalf_of) {
  ValueMaker maker(Arrays::borrow, is_untyped(type));
  const std::vector<dynamic::Value> values = maker.make_each(arguments);
  const Target target = to_target(to, timeout);
  return without_gil([&] {
    return dynamic::construct(current_agent(), target, {name, type, values, true, on_behalf_of});
  });
}

nb::object list_functions(nb::handle to, const std::string& name, std::optional<Duration> timeout,
                          const CallContext* on_behalf_of) {
  const Target target = to_target(to, timeout);
  return to_object(without_gil([&] {
    return dynamic::to_value(dynamic::list_functions(current_agent(), target, name, on_behalf_of));
  }));
}

nb::object object_or_end(const std::optional<dynamic::Value>& item) {
  return item ? to_object(*item) : nb::borrow(end_of_stream());
}

PythonFuture read_later(const ItemReader& reader) {
  const auto item = without_gil([&] { return reader.next(); });
  return {item.without_value(), [item] { return object_or_end(item.wait()); }};
}

}  // namespace

Target to_target(nb::handle worker, std::optional<Duration> timeout) {
  if (timeout) return to_target(worker).timeout(*timeout);
  if (nb::isinstance<nb::str>(worker)) return to_text(worker);
  if (long long rank = 0; !nb::isinstance<nb::float_>(worker) && nb::try_cast(worker, rank)) return rank;
  if (nb::hasattr(worker, "name")) return to_text(worker.attr("name"));
  PyErr_Format(PyExc_TypeError, "a worker is given by its name, its rank or its WorkerInfo, not as %R",
               worker.ptr());
  throw nb::python_error();
}

void bind_calls(nb::module_& module) {
  nb::class_<FunctionType>(module, "FunctionType")
      .def_static("parse", &FunctionType::parse, nb::rv_policy::reference);

  nb::class_<CallContext>(module, "CallContext")
      .def("caller", [](const CallContext& self) { return to_object(dynamic::to_value(self.caller())); })
      .def("caller_incarnation", &CallContext::caller_incarnation)
      .def("cancelled", &CallContext::cancelled)
      .def("deadline", [](const CallContext& self) {
        const auto deadline = self.deadline();
        return deadline ? std::optional(Duration(deadline->time_since_epoch())) : std::nullopt;
      });
  module.def("this_call", this_call);

  nb::class_<Reference>(module, "Reference")
      .def_ro("class_name", &Reference::class_name)
      .def("owner",
           [](const Reference& self) { return to_object(dynamic::to_value(dynamic::owner_of(self))); });

  nb::class_<ItemReader>(module, "ItemReader")
      .def("read",
           [](const ItemReader& self) { return object_or_end(without_gil([&] { return self.read(); })); })
      .def("read_later", read_later)
      .def("cancel", [](const ItemReader& self) { without_gil([&] { self.cancel(); }); });

  bind_call_function<true>(
      module, "rpc_sync",
      "Runs a function on a worker, at most once, and blocks for its result. Arrays are not copied.\n\n"
      "`fn` is a registered function, or the name of one that may be in C++. A generator gives a Stream.\n"
      "A call from a handler also ends at that handler's deadline, unless it is `detached`.");
  bind_call_function<false>(
      module, "rpc_async",
      "Starts such a call, and gives a Future. The arguments are copied, a shared_array() aside.\n\n"
      "It blocks while too many calls to that worker are unanswered. The first call by a name also waits\n"
      "for the worker to give that function's signature.");

  const auto may_be_none = nb::arg().none();
  module.def("call", call, may_be_none, nb::arg(), nb::arg(), nb::arg(), nb::arg(), may_be_none, nb::arg(),
             may_be_none);
  module.def("construct", construct, may_be_none, nb::arg(), nb::arg(), nb::arg(), may_be_none, may_be_none);
  module.def("list_functions", list_functions, may_be_none, nb::arg(), may_be_none, may_be_none);
}

}  // namespace rollcall::python
