#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/clock.h"

// The memory of shared buffers and tensors. A process, their *owner*, cuts them as *blocks* out of a few
// large *segments*, each a file without a name. Another process gets a segment's descriptor once, and maps it
// whole. From then on an array in that segment travels as a few numbers.
namespace rollcall::detail {

/// The start of a segment. A count of holders for each granule follows it, which is used where a block
/// starts.
struct SegmentHeader {
  static constexpr std::uint64_t kVersion = 1;

  /// Blocks are made of these. It is a multiple of every page size, and no smaller array is worth sharing.
  static constexpr std::uint64_t kGranule = std::uint64_t{64} << 10;

  static constexpr std::uint64_t round_up(std::uint64_t bytes) {
    return (bytes + kGranule - 1) / kGranule * kGranule;
  }

  /// Where the blocks begin in a segment of that size.
  static constexpr std::uint64_t size_for(std::uint64_t segment_size) {
    return round_up(sizeof(SegmentHeader) + segment_size / kGranule * sizeof(std::uint32_t));
  }

  /// The owner adds one each time that it sends an array, and the receiver takes it away when it lets go. So
  /// a holder that dies, or keeps its count on purpose, leaves the block in use for good.
  std::atomic_ref<std::uint32_t> holders_of(std::uint64_t block) {
    return std::atomic_ref(reinterpret_cast<std::uint32_t*>(this + 1)[block / kGranule]);
  }

  std::uint64_t version;
  std::uint64_t id;  ///< Unique among its owner's segments.
};

/// An array in a segment. The offsets count from the segment's start.
struct SharedArray {
  std::uint64_t segment = 0;
  std::uint64_t block = 0;
  std::uint64_t block_size = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// The way to one receiver of shared arrays. Neither member may block.
class SegmentSink {
 public:
  /// Passes a segment on, without taking the descriptor over. False if that is not possible now.
  virtual bool send_segment(int descriptor) = 0;

  /// The owner will send nothing more of that segment.
  virtual void forget_segment(std::uint64_t id) = 0;

 protected:
  ~SegmentSink() = default;
};

/// The shared blocks that this process owns. Safe for any thread.
class OwnSharedBlocks {
 public:
  /// Null until the process has made one. Being an interface, it keeps the allocator out of programs without
  /// any.
  static std::atomic<OwnSharedBlocks*>& instance();

  /// If the bytes lie in a shared block, sends its segment unless the sink has it, and counts the receiver as
  /// a holder.
  virtual std::optional<SharedArray> lend(std::span<const std::byte> bytes,
                                          const std::shared_ptr<SegmentSink>& sink) = 0;

  /// Gives back to the system what has lain unused since `time`.
  virtual void trim(TimePoint time) = 0;

 protected:
  ~OwnSharedBlocks() = default;
};

}  // namespace rollcall::detail
