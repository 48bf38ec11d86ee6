#include "bindings.h"

NB_MODULE(_core, module) {
  using namespace rollcall::python;
  // A process may exit while the library's threads hold futures and handlers.
  nanobind::set_leak_warnings(false);
  for (const auto bind : {bind_interpreter, bind_values, bind_arrays, bind_futures, bind_calls, bind_handlers,
                          bind_groups, bind_stores, bind_job}) {
    bind(module);
  }
}
