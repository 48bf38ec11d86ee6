#include "rpc/values/mapped_segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fork.h"

namespace rollcall::detail {
namespace {

long count_page_faults() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

// Whether a write has given any of these pages a private copy. True if the kernel will not say.
bool has_private_pages(const std::byte* start, std::uint64_t size) {
  constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62;
  constexpr std::uint64_t kOfFile = std::uint64_t{1} << 61;
  const Fd pagemap(::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  const auto page_size = static_cast<std::uint64_t>(::getpagesize());
  std::array<std::uint64_t, 1024> entries;
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  std::uint64_t page = address / page_size;
  for (std::uint64_t left = (address + size - 1) / page_size - page + 1; left != 0;) {
    const std::span chunk = std::span(entries).first(std::min<std::uint64_t>(left, entries.size()));
    const ssize_t got =
        ::pread(pagemap.get(), chunk.data(), chunk.size_bytes(), static_cast<off_t>(page * sizeof page));
    if (got != std::ssize(std::as_bytes(chunk))) return true;
    for (const std::uint64_t entry : chunk) {
      if ((entry & kPresentOrSwapped) != 0 && (entry & kOfFile) == 0) return true;
    }
    page += chunk.size();
    left -= chunk.size();
  }
  return false;
}

}  // namespace

MappedSegment::MappedSegment(Fd file)
    : file_(std::move(file)),
      size_(size_of_memory_file(file_)),
      header_(SegmentHeader::size_for(size_), PROT_READ | PROT_WRITE, MAP_SHARED, file_) {
  if (size_ < SegmentHeader::size_for(size_) || header().version != SegmentHeader::kVersion)
    throw Error(ErrorCode::unavailable, "the peer's shared memory has another layout");
}

MappedSegment::View::View(std::uint64_t size, const Fd& file)
    : memory(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file) {}

// Reading the page table of a large block takes long. But a first write to a page is a page fault, and a
// steady job has none.
bool MappedSegment::View::undo_writes(const SharedArray& array, Block& block) const {
  const long faults = count_page_faults();
  if (faults == block.faults_when_unwritten && faults != 0 && block.size == array.block_size) return true;
  std::byte* const start = memory.get() + array.block;
  if (has_private_pages(start, array.block_size) && ::madvise(start, array.block_size, MADV_DONTNEED) != 0)
    return false;
  block.size = array.block_size;
  block.faults_when_unwritten = faults;
  return true;
}

bool MappedSegment::View::prepare(const SharedArray& array) {
  if (is_spoilt) return false;
  Block& block = blocks[array.block];
  if (block.held.empty()) {
    is_spoilt = !undo_writes(array, block);
    return !is_spoilt;
  }
  const auto next = block.held.lower_bound(array.offset + array.size);
  if (next != block.held.begin() && std::prev(next)->second > array.offset) return false;
  return !has_private_pages(memory.get() + array.offset, array.size);
}

std::shared_ptr<const std::byte> MappedSegment::hold(const SharedArray& array) {
  const auto lies_within = [](std::uint64_t start, std::uint64_t size, std::uint64_t from, std::uint64_t to) {
    return start >= from && start <= to && size != 0 && size <= to - start;
  };
  if ((array.block | array.block_size) % SegmentHeader::kGranule != 0 ||
      !lies_within(array.block, array.block_size, SegmentHeader::size_for(size_), size_) ||
      !lies_within(array.offset, array.size, array.block, array.block + array.block_size)) {
    throw Error(ErrorCode::unavailable, "a shared array lies outside its segment");
  }
  MutexLock lock(mutex_);
  auto view = std::ranges::find_if(views_, [&](View& each) { return each.prepare(array); });
  if (view == views_.end()) {
    views_.remove_if([](const View& each) { return each.is_spoilt && each.arrays == 0; });
    view = views_.emplace(views_.end(), size_, file_);
  }
  view->blocks[array.block].held.emplace(array.offset, array.offset + array.size);
  ++view->arrays;
  lock.unlock();
  // A child of fork() may go on reading the block, so its owner must then never write to it again.
  return {view->memory.get() + array.offset, [self = shared_from_this(), view, array, forks = count_forks(),
                                              process = ProcessTag()](const std::byte*) {
            if (!process.is_inherited()) self->release(view, array, forks == count_forks());
          }};
}

void MappedSegment::release(std::list<View>::iterator view, const SharedArray& array, bool may_be_reused) {
  constexpr std::size_t kViewsKept = 8;
  const MutexLock lock(mutex_);
  Block& block = view->blocks[array.block];
  block.held.erase(array.offset);
  if (block.held.empty() && !view->undo_writes(array, block)) view->is_spoilt = true;
  if (--view->arrays == 0 && (view->is_spoilt || views_.size() > kViewsKept)) views_.erase(view);
  if (may_be_reused) --header().holders_of(array.block);
}

}  // namespace rollcall::detail
