#pragma once

#include <atomic>
#include <cstdint>

namespace rollcall::detail {

/// How many fork() calls lie between the program's start and this process.
extern constinit std::atomic<std::uint32_t> fork_depth;

/// Remembers which process made it. A child of fork() has copies of the library's objects but none of their
/// threads, and their locks may be held for ever. So whatever has threads or connections carries a tag, and
/// looks at it before anything else.
class ProcessTag {
 public:
  ProcessTag() : depth_(fork_depth.load(std::memory_order_relaxed)) {}

  bool is_inherited() const { return depth_ != fork_depth.load(std::memory_order_relaxed); }

 private:
  std::uint32_t depth_;
};

}  // namespace rollcall::detail
