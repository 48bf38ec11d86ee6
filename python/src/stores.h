#pragma once

#include <rollcall/store.h>

#include <memory>

namespace rollcall::python {

/// A store of any kind. Python owns only this handle, so the library's threads can drop theirs without the
/// GIL.
struct PythonStore {
  std::shared_ptr<Store> store;
};

}  // namespace rollcall::python
