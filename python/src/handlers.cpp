// Python callables as the library's handlers, constructors and methods.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "calls.h"
#include "futures.h"
#include "values.h"

namespace rollcall::python {
namespace {

using dynamic::FunctionType;
using dynamic::HandlerResult;
using dynamic::Invocation;
using dynamic::Value;

/// A name, and for each of one or two signatures the callable that takes its arguments.
using Definition = std::pair<std::string, std::vector<std::pair<const FunctionType*, nb::object>>>;

// A result leaves after its handler has returned, when the next call may already change it. So it is copied.
Value to_result(nb::handle object, const FunctionType& type) {
  return ValueMaker(ValueMaker::Arrays::copy, is_untyped(type)).make(object);
}

std::optional<Value> to_item(nb::handle object, const FunctionType& type) {
  return object.is(end_of_stream()) ? std::nullopt : std::optional(to_result(object, type));
}

// `next` returns the next item or the end, or a future of either.
dynamic::Producer to_producer(nb::handle next, const FunctionType& type) {
  return [next = Held(next), &type] {
    return with_gil([&] {
      const nb::object item = call_python(next.get());
      if (nb::isinstance<PythonFuture>(item))
        return when_complete(item, [&type](nb::handle future) { return to_item(outcome_of(future), type); });
      const Promise<std::optional<Value>> ready;
      ready.set_value(to_item(item, type));
      return ready.future();
    });
  };
}

nb::object invoke(nb::handle callable, Invocation& invocation) {
  const bool is_method = invocation.object != nullptr;
  const nb::object arguments = to_object({dynamic::Tuple{std::move(invocation.arguments)}});
  if (!is_method) return apply(callable, arguments);
  return apply(callable, nb::make_tuple(static_cast<Held*>(invocation.object.get())->get()) + arguments);
}

HandlerResult run_function(nb::handle callable, Invocation& invocation) {
  const FunctionType& type = invocation.type;
  const nb::object result = invoke(callable, invocation);
  if (type.result.kind == dynamic::Type::Kind::stream) return to_producer(result, type);
  if (nb::isinstance<PythonFuture>(result))
    return when_complete(result, [&type](nb::handle future) { return to_result(outcome_of(future), type); });
  return to_result(result, type);
}

HandlerResult run_constructor(nb::handle callable, Invocation& invocation) {
  invocation.object = std::make_shared<Held>(invoke(callable, invocation));
  return Value();
}

dynamic::Implementation implement(const Definition& definition,
                                  HandlerResult (*run)(nb::handle, Invocation&)) {
  const auto& [name, forms] = definition;
  const FunctionType* const first_type = forms.at(0).first;
  return {
      name, first_type, forms.size() > 1 ? forms[1].first : nullptr,
      [=, first = Held(forms.front().second), second = Held(forms.back().second)](Invocation& invocation) {
        return with_gil(
            [&] { return run((&invocation.type == first_type ? first : second).get(), invocation); });
      }};
}

void register_class(const Definition& constructor, const std::vector<Definition>& definitions) {
  std::vector<dynamic::Implementation> methods;
  methods.reserve(definitions.size());
  for (const Definition& definition : definitions) methods.push_back(implement(definition, run_function));
  dynamic::register_class(implement(constructor, run_constructor), methods);
}

}  // namespace

void bind_handlers(nb::module_& module) {
  module.def("serve", [](const Definition& definition) {
    dynamic::serve(current_agent(), implement(definition, run_function));
  });
  module.def("unserve",
             [](const std::string& name) { without_gil([&] { dynamic::unserve(current_agent(), name); }); });
  module.def("register_class", register_class);
  module.def("local_object", [](const dynamic::Reference& reference) {
    const std::shared_ptr<void> object = dynamic::local_object(reference);
    return object ? nb::borrow(static_cast<Held*>(object.get())->get()) : nb::none();
  });
}

}  // namespace rollcall::python
