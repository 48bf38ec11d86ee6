#pragma once

#include <rollcall/buffer.h>

#include "base/clock.h"

// allocate_block() keeps freed large blocks for reuse, because touching fresh pages costs more than copying
// into them. A new block is only address space: it takes memory as it is written.
namespace rollcall::detail {

/// The bytes of `count` elements. Throws std::bad_alloc if no block could be that large.
std::size_t count_block_bytes(std::size_t count, std::size_t size);

/// Gives the blocks, shared ones too, that have lain unused since `time` back to the system.
void release_blocks_unused_since(TimePoint time);

}  // namespace rollcall::detail
