#pragma once

#include <list>
#include <map>
#include <memory>

#include "base/memory_file.h"
#include "base/mutex.h"
#include "rpc/values/shared_memory.h"

namespace rollcall::detail {

/// A segment of shared memory as its receiver has it. Arrays are handed out from a *view*: a copy-on-write
/// mapping of the whole segment, which is kept for the next time. An array that comes while the application
/// still has the same bytes is taken from another view, so that writing to one never changes the other. Safe
/// for any thread.
class MappedSegment : public std::enable_shared_from_this<MappedSegment> {
 public:
  /// Throws `unavailable` if that is no segment, or cannot be mapped.
  explicit MappedSegment(Fd file);

  std::uint64_t id() const { return header().id; }

  /// The array's first byte, with the values that its owner gave it. The last copy of the pointer lets go of
  /// the block. Throws `unavailable` if the array lies outside the segment, or cannot be mapped.
  std::shared_ptr<const std::byte> hold(const SharedArray& array);

 private:
  /// A block that has been handed out from a view, now or earlier.
  struct Block {
    std::map<std::uint64_t, std::uint64_t> held;  // The end of each array that is in use, by its start.
    std::uint64_t size = 0;
    long faults_when_unwritten = -1;  // This process's count of page faults when that was last certain.
  };

  struct View {
    View(std::uint64_t size, const Fd& file);

    /// Whether the array is not in use here, and has its owner's values or can be given them.
    bool prepare(const SharedArray& array);

    /// Drops the block's private pages, if it has any. False if the kernel refuses, as it does after mlock().
    bool undo_writes(const SharedArray& array, Block& block) const;

    const Mapping memory;
    std::map<std::uint64_t, Block> blocks;  // By offset.
    int arrays = 0;
    bool is_spoilt = false;  // It has private pages that cannot be dropped.
  };

  SegmentHeader& header() const { return *reinterpret_cast<SegmentHeader*>(header_.get()); }
  void release(std::list<View>::iterator view, const SharedArray& array, bool may_be_reused);

  const Fd file_;
  const std::uint64_t size_;
  const Mapping header_;

  Mutex mutex_;
  std::list<View> views_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
