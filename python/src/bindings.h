#pragma once

#include <nanobind/nanobind.h>

// The parts of the module rollcall._core. rollcall/_core.pyi describes what they define.
namespace rollcall::python {

void bind_interpreter(nanobind::module_& module);
void bind_values(nanobind::module_& module);
void bind_arrays(nanobind::module_& module);
void bind_futures(nanobind::module_& module);
void bind_calls(nanobind::module_& module);
void bind_handlers(nanobind::module_& module);
void bind_groups(nanobind::module_& module);
void bind_stores(nanobind::module_& module);
void bind_job(nanobind::module_& module);

}  // namespace rollcall::python
