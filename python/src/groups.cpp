#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <rollcall/agent.h>

#include <list>

#include "bindings.h"
#include "futures.h"
#include "values.h"

namespace rollcall::python {
namespace {

using dynamic::Value;
using WritableArray = nb::ndarray<nb::c_contig, nb::device::cpu>;

// Any thread may be the last to use a collective's array, even one that must not wait for the GIL. So the
// library gets only a token, and the array is kept here until that has gone. The GIL guards the list.
struct LentArray {
  std::weak_ptr<const void> token;
  WritableArray array;
};

std::list<LentArray>& lent_arrays() {
  static auto* const arrays = new std::list<LentArray>();
  return *arrays;
}

void drop_returned_arrays() {
  lent_arrays().remove_if([](const LentArray& lent) { return lent.token.expired(); });
}

Tensor lend(nb::handle object) {
  WritableArray array;
  if (!nb::try_cast(object, array, false))
    throw nb::type_error("a collective needs an array that is contiguous, writable and in the CPU's memory");
  drop_returned_arrays();
  const auto token = std::make_shared<const char>();
  lent_arrays().push_back({token, array});
  return Tensor::adopt(dtype_of_array(array.dtype()), std::span(array.shape_ptr(), array.ndim()),
                       array.data(), token);
}

template <class Collective>
void run_in_place(nb::handle array, Collective collective) {
  without_gil([&, tensor = lend(array)]() mutable { collective(tensor); });
  drop_returned_arrays();
}

PythonFuture all_reduce_async(const Group& group, nb::handle array, int op) {
  const auto fetch = [] { return drop_returned_arrays(), nb::none(); };
  return {without_gil([&, tensor = lend(array)]() mutable {
            return group.all_reduce_async(tensor, static_cast<ReduceOp>(op));
          }),
          fetch};
}

nb::object broadcast(const Group& group, nb::handle object, int root) {
  const bool is_root = group.rank() >= 0 && group.ranks()[group.rank()] == root;
  ValueMaker maker(ValueMaker::Arrays::borrow, true);
  const Value value =
      without_gil([&, own = is_root ? maker.make(object) : Value()] { return group.broadcast(own, root); });
  return is_root ? nb::borrow(object) : to_object(value);
}

nb::object gather(const Group& group, nb::handle object, bool on_this_host) {
  ValueMaker maker(ValueMaker::Arrays::borrow, true);
  const Value own = maker.make(object);
  return to_object({dynamic::List{
      without_gil([&] { return on_this_host ? group.local_host_gather(own) : group.all_gather(own); })}});
}

}  // namespace

void bind_groups(nb::module_& module) {
  nb::class_<Group>(module, "Group")
      .def("rank", &Group::rank)
      .def("ranks", &Group::ranks)
      .def("barrier", [](const Group& group) { without_gil([&] { group.barrier(); }); })
      .def("broadcast", broadcast, nb::arg().none(), nb::arg())
      .def("gather", gather, nb::arg().none(), nb::arg())
      .def("broadcast_into",
           [](const Group& group, nb::handle array, int root) {
             run_in_place(array, [&](Tensor& tensor) { group.broadcast_into(tensor, root); });
           })
      .def("all_reduce",
           [](const Group& group, nb::handle array, int op) {
             run_in_place(array,
                          [&](Tensor& tensor) { group.all_reduce(tensor, static_cast<ReduceOp>(op)); });
           })
      .def("all_reduce_async", all_reduce_async);

  module.def("world", [] { return current_agent().world(); });
  module.def("group", [](std::vector<int> ranks) { return current_agent().group(std::move(ranks)); });
  module.def("regroup", [](const std::string& name, int min_size) {
    return without_gil([&] { return current_agent().regroup(name, min_size); });
  });
}

}  // namespace rollcall::python
