#include "rpc/values/blocks.h"

#include <sys/mman.h>

#include <bit>
#include <list>
#include <new>

#include "base/fork.h"
#include "base/mutex.h"
#include "rpc/values/shared_memory.h"

namespace rollcall::detail {
namespace {

constexpr std::size_t kSmallestAligned = 1024;
constexpr std::size_t kSmallestMapped = std::size_t{128} << 10;  // Below it, malloc recycles well by itself.
constexpr std::size_t kMostCachedBytes = std::size_t{512} << 20;
constexpr std::size_t kMostCachedBlocks = 256;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

class BlockCache {
 public:
  std::byte* take(std::size_t size) {
    {
      const MutexLock lock(mutex_);
      for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
        if (block->size != size) continue;
        std::byte* const start = block->start;
        cached_bytes_ -= size;
        blocks_.erase(block);
        return start;
      }
    }
    const auto map = [size] {
      return ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    };
    void* start = map();
    if (start == MAP_FAILED) {
      trim(kNever);
      start = map();
    }
    if (start == MAP_FAILED) throw std::bad_alloc();
    if (size >= kHugePage) ::madvise(start, size, MADV_HUGEPAGE);
    return static_cast<std::byte*>(start);
  }

  void give_back(std::byte* start, std::size_t size) {
    if (size > kMostCachedBytes) {
      ::munmap(start, size);
      return;
    }
    try {
      const MutexLock lock(mutex_);
      blocks_.push_front({start, size, Clock::now()});
      cached_bytes_ += size;
    } catch (const std::bad_alloc&) {
      ::munmap(start, size);
    }
    trim(TimePoint::min());
  }

  void trim(TimePoint unused_since) {
    std::list<Block> surplus;
    {
      const MutexLock lock(mutex_);
      while (!blocks_.empty() && (blocks_.back().freed <= unused_since || cached_bytes_ > kMostCachedBytes ||
                                  blocks_.size() > kMostCachedBlocks)) {
        cached_bytes_ -= blocks_.back().size;
        surplus.splice(surplus.end(), blocks_, std::prev(blocks_.end()));
      }
    }
    for (const Block& block : surplus) ::munmap(block.start, block.size);
  }

 private:
  struct Block {
    std::byte* start;
    std::size_t size;
    TimePoint freed;
  };

  Mutex mutex_;

  // The most recently freed, and so the warmest, first.
  std::list<Block> blocks_ ROLLCALL_GUARDED_BY(mutex_);

  std::size_t cached_bytes_ ROLLCALL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

std::size_t count_block_bytes(std::size_t count, std::size_t size) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > std::size_t{1} << 62) throw std::bad_alloc();
  return bytes;
}

std::shared_ptr<std::byte> allocate_block(std::size_t count, std::size_t size) {
  const std::size_t bytes = count_block_bytes(count, size);
  if (bytes >= kSmallestAligned) return allocate_aligned_block(bytes);
  return {static_cast<std::byte*>(::operator new(bytes)), [](std::byte* start) { ::operator delete(start); }};
}

std::shared_ptr<std::byte> allocate_aligned_block(std::size_t bytes) {
  bytes = count_block_bytes(bytes, 1);
  if (bytes < kSmallestMapped) {
    // Aligned by hand, because the memalign() of glibc before 2.38 fragments the heap.
    std::size_t space = bytes + kBlockAlignment - __STDCPP_DEFAULT_NEW_ALIGNMENT__;
    void* const start = ::operator new(space);
    void* aligned = start;
    return {static_cast<std::byte*>(std::align(kBlockAlignment, bytes, aligned, space)),
            [start](std::byte*) { ::operator delete(start); }};
  }
  // Eight sizes to each doubling, so that similar requests share blocks.
  const std::size_t step = std::bit_floor(bytes) / 8;
  bytes = (bytes + step - 1) / step * step;
  return {per_process<BlockCache>().take(bytes),
          [bytes](std::byte* start) { per_process<BlockCache>().give_back(start, bytes); }};
}

std::atomic<OwnSharedBlocks*>& OwnSharedBlocks::instance() {
  return per_process<std::atomic<OwnSharedBlocks*>>();
}

void release_blocks_unused_since(TimePoint time) {
  per_process<BlockCache>().trim(time);
  if (OwnSharedBlocks* const shared = OwnSharedBlocks::instance()) shared->trim(time);
}

}  // namespace rollcall::detail
