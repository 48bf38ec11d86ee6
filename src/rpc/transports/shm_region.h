#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/system.h"

namespace rollcall::detail {

/// One direction of a shared-memory lane. The peer can write anything here, so whatever is read is checked.
/// The fields are grouped into cache lines by who writes them, and how often.
struct ShmChannel {
  static constexpr std::size_t kRingSize = std::size_t{256} << 10;

  /// How many bytes have ever been put into the ring.
  alignas(128) std::atomic<std::uint64_t> written;

  /// A loan lets the reader copy straight from the writer's memory, and comes after all that is in the ring.
  /// The high half counts loans; the low half is the bytes that are left, which end at loan_end. The reader's
  /// copy counts only if it can then lower the word, so the writer ends a loan at any time by zeroing the low
  /// half.
  std::atomic<std::uint64_t> loan;
  std::atomic<std::uint64_t> loan_end;

  alignas(128) std::atomic<std::uint64_t> consumed;

  /// Set by a side that is going to sleep. The other side clears it and sends a byte on the socket.
  alignas(128) std::atomic<std::uint32_t> reader_sleeps;
  std::atomic<std::uint32_t> writer_sleeps;

  /// Set by a reader that cannot reach the writer's memory.
  std::atomic<std::uint32_t> loans_refused;

  /// Where the writer has the region's cookie. The reader copies it with each loan, which proves that the
  /// pid has not passed to another process.
  std::atomic<std::uint64_t> cookie_address;

  alignas(128) std::array<std::byte, kRingSize> ring;
};

/// The memory of one lane. It has no name, so it goes away with the two processes, however they end.
struct ShmRegion {
  static constexpr std::uint64_t kVersion = 1;

  std::uint64_t version;
  std::uint64_t cookie;
  ShmChannel calls;
  ShmChannel replies;
};

struct UnmapRegion {
  void operator()(ShmRegion* region) const;
};
using MappedRegion = std::unique_ptr<ShmRegion, UnmapRegion>;

/// Sends one byte with a descriptor attached, without blocking. False if that has failed.
bool send_descriptor(int socket, int descriptor);

/// Reads and drops a few bytes, and returns what recv() does without blocking. It stops after a byte that has
/// a descriptor attached, and stores that.
ssize_t receive_descriptor(int socket, Fd& descriptor);

// The rest throw `unavailable`.

/// The pid at the other end of a Unix socket, or 0 if it is not visible here. It must belong to the same
/// user.
int peer_process(int socket);

/// Makes a region and sends it.
MappedRegion send_new_region(int socket);

/// Maps the region that waits on the socket.
MappedRegion receive_region(int socket);

[[noreturn]] void throw_no_memory_arrived();

}  // namespace rollcall::detail
