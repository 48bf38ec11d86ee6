#pragma once

#include <rollcall/buffer.h>

#include "base/clock.h"

// allocate_block() keeps freed large blocks for reuse, because touching fresh pages costs more than copying
// into them. A new block is only address space: it takes memory as it is written.
namespace rollcall::detail {

/// Gives the blocks that have lain unused since `time` back to the system.
void release_blocks_unused_since(TimePoint time);

}  // namespace rollcall::detail
