// The allocator behind Buffer::shared() and Tensor::shared().
#include <sys/mman.h>

#include <algorithm>
#include <list>
#include <map>
#include <vector>

#include "base/fork.h"
#include "base/memory_file.h"
#include "base/mutex.h"
#include "rpc/values/blocks.h"
#include "rpc/values/shared_memory.h"

namespace rollcall::detail {
namespace {

constexpr std::uint64_t kSmallestSegment = std::uint64_t{16} << 20;

// The lock of SharedBlocks guards it. Its destructor must run without that lock.
class Segment {
 public:
  Segment(std::uint64_t id, std::uint64_t room)
      : id_(id),
        size_(room + SegmentHeader::size_for(2 * room)),
        file_(create_memory_file("rollcall-shared", size_)),
        memory_(size_, PROT_READ | PROT_WRITE, MAP_SHARED, file_) {
    header() = {SegmentHeader::kVersion, id};
    free_.emplace(size_ - room, Gap{room, kNever});
  }

  ~Segment() {
    for (const std::weak_ptr<SegmentSink>& entry : sinks_) {
      if (const std::shared_ptr<SegmentSink> sink = entry.lock()) sink->forget_segment(id_);
    }
  }

  std::uint64_t size() const { return size_; }
  bool is_unused_since(TimePoint time) const { return used_.empty() && last_used_ <= time; }

  // Null if there is no room. The lowest gap is taken, as its pages are the likeliest to be in memory.
  std::byte* allocate(std::uint64_t size) {
    reclaim();
    const auto gap =
        std::ranges::find_if(free_, [size](const auto& entry) { return entry.second.size >= size; });
    if (gap == free_.end()) return nullptr;
    const std::uint64_t offset = gap->first;
    used_.emplace(offset, Block{size, count_forks()});
    auto rest = free_.extract(gap);
    rest.key() += size;
    rest.mapped().size -= size;
    if (rest.mapped().size != 0) free_.insert(std::move(rest));
    return memory_.get() + offset;
  }

  // A child of fork() shares the pages and is not counted, so a block that it may have is never used again.
  void release(const std::byte* start) {
    auto block = used_.extract(start - memory_.get());
    if (block.mapped().forks == count_forks()) released_.insert(std::move(block));
    last_used_ = Clock::now();
  }

  std::optional<SharedArray> lend(std::span<const std::byte> bytes,
                                  const std::shared_ptr<SegmentSink>& sink) {
    const std::uint64_t offset =
        reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(memory_.get());
    const auto next = used_.upper_bound(offset);
    if (offset >= size_ || next == used_.begin()) return std::nullopt;
    const auto& [start, block] = *std::prev(next);
    if (offset + bytes.size() > start + block.size || !send_once(sink)) return std::nullopt;
    ++header().holders_of(start);
    return SharedArray{id_, start, block.size, offset, bytes.size()};
  }

  // Takes the gaps out that have had pages and no use since `time`. They come back through add_gap().
  std::vector<std::pair<std::uint64_t, std::uint64_t>> take_idle_gaps(TimePoint time) {
    reclaim();
    std::vector<std::pair<std::uint64_t, std::uint64_t>> idle;
    for (const auto& [offset, gap] : free_) {
      if (gap.freed <= time || (gap.freed != kNever && is_unused_since(time)))
        idle.emplace_back(offset, gap.size);
    }
    for (const auto& [offset, size] : idle) free_.erase(offset);
    return idle;
  }

  // It needs no lock.
  void drop_pages(std::uint64_t offset, std::uint64_t size) const {
    ::madvise(memory_.get() + offset, size, MADV_REMOVE);
  }

  void add_gap(std::uint64_t offset, std::uint64_t size, TimePoint freed) {
    auto gap = free_.emplace(offset, Gap{size, freed}).first;
    merge_with_next(gap);
    if (gap != free_.begin()) merge_with_next(--gap);
  }

 private:
  struct Block {
    std::uint64_t size;
    std::uint64_t forks;
  };

  struct Gap {
    std::uint64_t size;
    TimePoint freed;  // kNever if it has no pages.
  };

  SegmentHeader& header() const { return *reinterpret_cast<SegmentHeader*>(memory_.get()); }

  bool send_once(const std::shared_ptr<SegmentSink>& sink) {
    const auto is_it = [&](const auto& entry) {
      return !entry.owner_before(sink) && !sink.owner_before(entry);
    };
    if (std::ranges::any_of(sinks_, is_it)) return true;
    std::erase_if(sinks_, [](const auto& entry) { return entry.expired(); });
    sinks_.emplace_back(sink);
    if (sink->send_segment(file_.get())) return true;
    sinks_.pop_back();
    return false;
  }

  void reclaim() {
    std::erase_if(released_, [this](const auto& entry) {
      if (header().holders_of(entry.first) != 0) return false;
      add_gap(entry.first, entry.second.size, Clock::now());
      return true;
    });
  }

  void merge_with_next(std::map<std::uint64_t, Gap>::iterator gap) {
    const auto next = std::next(gap);
    if (next == free_.end() || next->first != gap->first + gap->second.size) return;
    const auto [earlier, later] = std::minmax(gap->second.freed, next->second.freed);
    gap->second = {gap->second.size + next->second.size, later != kNever ? later : earlier};
    free_.erase(next);
  }

  const std::uint64_t id_;
  const std::uint64_t size_;
  const Fd file_;
  const Mapping memory_;
  std::map<std::uint64_t, Block> used_;      // By this process. All three maps go by offset.
  std::map<std::uint64_t, Block> released_;  // By this process, but perhaps not by its holders.
  std::map<std::uint64_t, Gap> free_;
  std::vector<std::weak_ptr<SegmentSink>> sinks_;
  TimePoint last_used_{};
};

class SharedBlocks final : public OwnSharedBlocks {
 public:
  std::shared_ptr<std::byte> allocate(std::uint64_t size) {
    const auto [segment, start] = find_room(size);
    return {start, [this, segment = segment, process = ProcessTag()](const std::byte* block) {
              if (process.is_inherited()) return;
              const MutexLock lock(mutex_);
              segment->release(block);
            }};
  }

  std::optional<SharedArray> lend(std::span<const std::byte> bytes,
                                  const std::shared_ptr<SegmentSink>& sink) override {
    const MutexLock lock(mutex_);
    for (Segment& segment : segments_) {
      if (std::optional<SharedArray> array = segment.lend(bytes, sink)) return array;
    }
    return std::nullopt;
  }

  // A segment that this process no longer uses goes whole, whatever its counts say. The kernel keeps its
  // pages for the holders that are left, and frees those of the lost ones.
  void trim(TimePoint time) override {
    const std::unique_lock trimming(trim_mutex_, std::try_to_lock);
    if (!trimming) return;
    std::list<Segment> unused;
    MutexLock lock(mutex_);
    for (auto next = segments_.begin(); next != segments_.end();) {
      const auto segment = next++;
      for (const auto& [offset, size] : segment->take_idle_gaps(time)) {
        lock.unlock();
        segment->drop_pages(offset, size);
        lock.lock();
        segment->add_gap(offset, size, kNever);
      }
      if (segment->is_unused_since(time)) unused.splice(unused.end(), segments_, segment);
    }
  }

 private:
  std::pair<Segment*, std::byte*> find_room(std::uint64_t size) {
    const MutexLock lock(mutex_);
    std::uint64_t total = 0;
    for (Segment& segment : segments_) {
      if (std::byte* const start = segment.allocate(size)) return {&segment, start};
      total += segment.size();
    }
    // Each is as large as all before it, so there are only a few. Pages take memory once they are touched.
    Segment& added = segments_.emplace_back(++last_id_, std::max({size, total, kSmallestSegment}));
    return {&added, added.allocate(size)};
  }

  std::mutex trim_mutex_;  // Its holder alone removes segments.
  Mutex mutex_;            // A sink's send_segment() runs under it.
  std::list<Segment> segments_ ROLLCALL_GUARDED_BY(mutex_);
  std::uint64_t last_id_ ROLLCALL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate_shared_block(std::size_t count, std::size_t size) {
  const std::size_t bytes = count_block_bytes(count, size);
  if (bytes < SegmentHeader::kGranule) return allocate_aligned_block(bytes);
  SharedBlocks& blocks = per_process<SharedBlocks>();
  OwnSharedBlocks::instance() = &blocks;
  return blocks.allocate(SegmentHeader::round_up(bytes));
}

}  // namespace rollcall::detail
