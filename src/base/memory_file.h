#pragma once

#include <cstddef>
#include <cstdint>

#include "base/system.h"

// Memory that processes share through a descriptor. It has no name, so it goes away with the last of them,
// however they end. All of this throws `unavailable`.
namespace rollcall::detail {

/// The label shows in /proc. The size is sealed, because touching memory that a peer had cut off would raise
/// SIGBUS.
Fd create_memory_file(const char* label, std::uint64_t size);

/// Also checks that the size is sealed.
std::uint64_t size_of_memory_file(const Fd& file);

/// Owns a mapping of a file's first `size` bytes. The protection and the flags are those of mmap().
class Mapping {
 public:
  Mapping(std::size_t size, int protection, int flags, const Fd& file);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  std::byte* get() const { return start_; }

 private:
  std::byte* const start_;
  const std::size_t size_;
};

}  // namespace rollcall::detail
