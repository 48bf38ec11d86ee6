#pragma once

#include <memory>

#include "rpc/exec/pool.h"

namespace rollcall::detail {

/// If the process exits while the pool still runs, stops it from starting handlers before the statics that
/// they use are destroyed.
void freeze_at_exit(const std::shared_ptr<Pool>& pool);

/// Extends that, for an exit() on any thread, to the statics that have been made since.
void freeze_before_present_statics();

}  // namespace rollcall::detail
