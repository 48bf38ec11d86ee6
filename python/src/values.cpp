#include "values.h"

#include "bindings.h"

namespace rollcall::python {
namespace {

using dynamic::Value;

// Well under the 1,000 that a receiver takes.
constexpr int kDeepestValue = 400;

// A copy of an object, which is sent in its place.
struct Snapshot {
  explicit Snapshot(nb::handle object) : value(ValueMaker(ValueMaker::Arrays::copy, true).make(object)) {}
  Value value;
};

nb::object checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

bool is_exactly(nb::handle object, PyTypeObject& type) { return Py_TYPE(object.ptr()) == &type; }

Value make_integer(nb::handle integer) {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0) return {number};
  const std::uint64_t natural = PyLong_AsUnsignedLongLong(integer.ptr());
  if (PyErr_Occurred() == nullptr) return {natural};
  PyErr_Clear();
  return {dynamic::LargeInteger{to_text(checked(PyNumber_ToBase(integer.ptr(), 16)))}};
}

// C++ allows keys that Python cannot hash. With `is_key`, lists and structs become tuples.
struct ObjectMaker {
  nb::object make(const Value& value) const { return std::visit(*this, value.data); }

  nb::object operator()(std::monostate) const { return nb::none(); }
  nb::object operator()(bool truth) const { return nb::bool_(truth); }
  nb::object operator()(std::int64_t number) const { return checked(PyLong_FromLongLong(number)); }
  nb::object operator()(std::uint64_t number) const { return checked(PyLong_FromUnsignedLongLong(number)); }
  nb::object operator()(double number) const { return checked(PyFloat_FromDouble(number)); }
  nb::object operator()(std::complex<double> number) const {
    return checked(PyComplex_FromDoubles(number.real(), number.imag()));
  }
  nb::object operator()(const std::string& text) const { return to_str(text); }
  nb::object operator()(const Buffer<std::byte>& bytes) const {
    return nb::bytes(bytes.data(), bytes.size());
  }
  nb::object operator()(const Tensor& tensor) const { return rebuild_array("", tensor); }
  nb::object operator()(const dynamic::Tuple& tuple) const { return make_tuple(tuple.items); }

  nb::object operator()(const dynamic::LargeInteger& number) const {
    return checked(PyLong_FromString(number.hexadecimal.c_str(), nullptr, 16));
  }

  nb::object operator()(const dynamic::List& list) const {
    if (is_key) return make_tuple(list.items);
    nb::list made;
    for (const Value& item : list.items) made.append(make(item));
    return made;
  }

  nb::object operator()(const dynamic::Set& set) const {
    const nb::object items = ObjectMaker{true}.make_tuple(set.items);
    return checked(is_key ? PyFrozenSet_New(items.ptr()) : PySet_New(items.ptr()));
  }

  nb::object operator()(const dynamic::Map& map) const {
    nb::dict made;
    for (const auto& [key, value] : map.entries) made[ObjectMaker{true}.make(key)] = make(value);
    return is_key ? nb::object(nb::tuple(made.values())) : nb::object(made);
  }

  nb::object operator()(const dynamic::Tagged& tagged) const {
    if (const auto* const tensor = std::get_if<Tensor>(&tagged.value->data))
      return rebuild_array(tagged.tag, *tensor);
    return call_python(hook("rebuild"), to_str(tagged.tag), to_object(*tagged.value));
  }

  nb::object operator()(const dynamic::Reference& reference) const {
    return reference.proxy ? call_python(hook("make_rref"), reference) : nb::none();
  }

  nb::object make_tuple(const std::vector<Value>& items) const {
    nb::object made = checked(PyTuple_New(std::ssize(items)));
    for (Py_ssize_t i = 0; i < std::ssize(items); ++i)
      PyTuple_SetItem(made.ptr(), i, make(items[i]).release().ptr());
    return made;
  }

  static nb::object rebuild_array(std::string_view tag, const Tensor& tensor) {
    return call_python(hook("rebuild_array"), to_str(tag), to_array(tensor), tensor.dtype() == DType::bf16);
  }

  bool is_key = false;
};

}  // namespace

nb::object to_str(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

std::string to_text(nb::handle str) {
  Py_ssize_t size = 0;
  if (const char* const text = PyUnicode_AsUTF8AndSize(str.ptr(), &size)) return {text, text + size};
  PyErr_Clear();
  const auto bytes =
      nb::borrow<nb::bytes>(checked(PyUnicode_AsEncodedString(str.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

Value ValueMaker::make(nb::handle object, int depth) {
  if (depth > kDeepestValue) {
    PyErr_SetString(PyExc_ValueError, "a value that contains itself, or nests over 400 deep, cannot be sent");
    throw nb::python_error();
  }
  PyObject* const raw = object.ptr();
  if (is_exactly(object, PyLong_Type)) return make_integer(object);
  if (is_exactly(object, PyTuple_Type)) return {dynamic::Tuple{make_each(object, depth + 1)}};
  if (is_exactly(object, PyDict_Type)) return make_map(object, depth + 1);
  if (object.is_none()) return {};
  if (is_exactly(object, PyFloat_Type)) return {PyFloat_AsDouble(raw)};
  if (is_exactly(object, PyUnicode_Type)) return {to_text(object)};
  if (is_exactly(object, PyBool_Type)) return {raw == Py_True};
  if (is_exactly(object, PyList_Type)) return {dynamic::List{make_each(object, depth + 1)}};
  if (is_exactly(object, PyBytes_Type)) return make_bytes(object);
  if (is_exactly(object, PySet_Type)) return {dynamic::Set{make_each(object, depth + 1)}};
  if (is_exactly(object, PyComplex_Type))
    return {std::complex(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw))};
  if (nb::isinstance<dynamic::Reference>(object)) return {nb::cast<const dynamic::Reference&>(object)};
  if (nb::isinstance<Snapshot>(object)) return nb::cast<const Snapshot&>(object).value;
  return make_other(object, depth + 1);
}

// Python code may run for an item and change the container, so this works on a tuple of the items.
std::vector<Value> ValueMaker::make_each(nb::handle iterable, int depth) {
  const nb::object items = checked(PySequence_Tuple(iterable.ptr()));
  const Py_ssize_t count = PyTuple_Size(items.ptr());
  std::vector<Value> values;
  values.reserve(count);
  for (Py_ssize_t i = 0; i < count; ++i) values.push_back(make(PyTuple_GetItem(items.ptr(), i), depth));
  return values;
}

Value ValueMaker::make_bytes(nb::handle bytes) {
  const std::span span(reinterpret_cast<const std::byte*>(PyBytes_AsString(bytes.ptr())),
                       PyBytes_Size(bytes.ptr()));
  if (arrays_ == Arrays::copy) return {Buffer<std::byte>::copy_of(span)};
  borrowed_bytes_.push_back(nb::borrow(bytes));
  return {Buffer<std::byte>::adopt(span, nullptr)};
}

Value ValueMaker::make_map(nb::handle dict, int depth) {
  dynamic::Map map;
  if (PyDict_Size(dict.ptr()) == 0) return {std::move(map)};
  for (const auto [key, value] : nb::borrow<nb::dict>(checked(PyDict_Copy(dict.ptr())))) {
    Value made = make(key, depth);
    map.entries.emplace_back(std::move(made), make(value, depth));
  }
  return {std::move(map)};
}

Value ValueMaker::make_other(nb::handle object, int depth) {
  const nb::object reduced = call_python(hook("reduce"), object, may_pickle_);
  const nb::object contents = reduced[1];
  Value value;
  if (ReadOnlyArray array; !nb::cast<bool>(reduced[2])) {
    value = make(contents, depth);
  } else if (nb::try_cast(contents, array, false)) {
    value = {to_tensor(array, arrays_ == Arrays::copy)};
    if (arrays_ == Arrays::borrow) borrowed_arrays_.push_back(std::move(array));
  } else {
    PyErr_Format(PyExc_TypeError, "this %R is not an array of numbers in the CPU's memory",
                 object.type().ptr());
    throw nb::python_error();
  }
  std::string tag = to_text(reduced[0]);
  if (tag.empty()) return value;
  return {dynamic::Tagged{std::move(tag), std::make_shared<const Value>(std::move(value))}};
}

nb::object to_object(const Value& value) { return ObjectMaker().make(value); }

nb::handle end_of_stream() {
  static const nb::handle end = nb::dict().release();
  return end;
}

void bind_values(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot").def(nb::init<nb::handle>(), nb::arg().none());
  module.attr("END") = end_of_stream();
  module.def(
      "check_value",
      [](nb::handle object, bool may_pickle) {
        ValueMaker(ValueMaker::Arrays::borrow, may_pickle).make(object);
      },
      nb::arg().none(), nb::arg());
}

}  // namespace rollcall::python
