#include <rollcall/buffer.h>
#include <rollcall/detail/payload.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "base/background.h"

namespace rollcall::detail {

Payload::Splice::~Splice() {
  if (owner) NeverBlock::release(std::move(owner));
}

Payload Payload::copy_of(std::span<const std::byte> bytes) {
  Payload payload;
  std::copy(bytes.begin(), bytes.end(), payload.extend(bytes.size()));
  return payload;
}

void Payload::grow(std::size_t count) {
  if (own_size_ + count < count) throw std::bad_alloc();
  const std::size_t capacity = std::max(own_size_ + count, 2 * capacity_);
  // A large array mostly starts at a page's start, and its copy would start a few bytes into a page of this
  // block. On AMD's processors the kernel copies eight times as slowly at just such a distance.
  const std::size_t skew = capacity >= kLarge ? std::size_t{2} << 10 : 0;
  if (capacity + skew < skew) throw std::bad_alloc();
  std::shared_ptr<std::byte> block = allocate_block(capacity + skew);
  if (skew != 0) block = std::shared_ptr<std::byte>(block, block.get() + skew);
  std::memcpy(block.get(), own(), own_size_);
  block_ = std::move(block);
  capacity_ = capacity;
}

void Payload::splice(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  borrowed_ = borrowed_ || !owner;
  splices_.emplace_back(own_size_, bytes, std::move(owner));
  spliced_size_ += bytes.size();
}

void Payload::keep_alive(const std::shared_ptr<const void>& owner) {
  for (Splice& splice : splices_) {
    if (!splice.owner) splice.owner = owner;
  }
  borrowed_ = false;
}

std::span<const std::byte> Payload::part_among_splices(std::size_t index) const {
  const std::size_t splice = index / 2;
  if (index % 2 != 0) return splices_[splice].bytes;
  const std::size_t start = splice == 0 ? 0 : splices_[splice - 1].after;
  return bytes().subspan(start, (splice < splices_.size() ? splices_[splice].after : own_size_) - start);
}

std::shared_ptr<const void> Payload::owner_of_part(std::size_t index) const {
  return index % 2 != 0 ? splices_[index / 2].owner : block_;
}

void Payload::gather(std::size_t offset, std::size_t count,
                     std::vector<std::span<const std::byte>>& parts) const {
  const auto visit = [&](std::span<const std::byte> part) {
    const std::size_t skipped = std::min(offset, part.size());
    const std::size_t taken = std::min(count, part.size() - skipped);
    if (taken != 0) parts.push_back(part.subspan(skipped, taken));
    offset -= skipped;
    count -= taken;
  };
  std::size_t own_offset = 0;
  for (const Splice& splice : splices_) {
    if (count == 0) return;
    visit(bytes().subspan(own_offset, splice.after - own_offset));
    visit(splice.bytes);
    own_offset = splice.after;
  }
  visit(bytes().subspan(own_offset));
}

void Payload::copy_to(std::byte* destination, std::size_t offset, std::size_t count) const {
  std::vector<std::span<const std::byte>> parts;
  gather(offset, count, parts);
  for (const auto part : parts) destination = std::copy(part.begin(), part.end(), destination);
}

void Payload::flatten() {
  if (splices_.empty()) return;
  Payload flat;
  copy_to(flat.extend(size()), 0, size());
  flat.references_ = std::move(references_);
  *this = std::move(flat);
}

}  // namespace rollcall::detail
