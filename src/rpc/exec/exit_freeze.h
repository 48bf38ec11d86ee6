#pragma once

#include <memory>

#include "rpc/exec/pool.h"

namespace rollcall::detail {

/// Freezes the pool if the process exits while it still runs, so that no handler starts once the
/// application's statics are being destroyed. See base/exit.h.
void freeze_at_exit(const std::shared_ptr<Pool>& pool);

}  // namespace rollcall::detail
