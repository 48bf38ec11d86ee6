#pragma once

#include <rollcall/dynamic.h>

#include <optional>

#include "interpreter.h"

namespace rollcall::python {

/// A worker's name, its rank, or anything with a `name`.
Target to_target(nb::handle worker, std::optional<Duration> timeout = {});

/// Whether both ends are Python: the function takes its arguments and its keywords as values of any type.
inline bool is_untyped(const dynamic::FunctionType& type) {
  return type.text.starts_with("(list<any>,map<str,any>)");
}

}  // namespace rollcall::python
