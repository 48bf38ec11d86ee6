#include "net/framing.h"

#include <rollcall/error.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/text.h"

namespace rollcall::detail {

static_assert(std::endian::native == std::endian::little, "rollcall supports little-endian machines only");

std::optional<std::size_t> frame_size(std::span<const std::byte> prefix, std::size_t limit) {
  constexpr std::size_t kMostSegments = 511;  // As many as Cap'n Proto 0.9 reads.
  const auto field = [&](std::size_t index) {
    std::uint32_t value = 0;
    std::memcpy(&value, prefix.data() + 4 * index, 4);
    return std::size_t{value};
  };
  if (prefix.size() < 4) return std::nullopt;
  const std::size_t segments = field(0) + 1;
  if (segments > kMostSegments)
    throw Error(ErrorCode::unavailable, "the peer sent bytes that are no message");
  std::size_t size = (segments / 2 + 1) * 8;
  if (prefix.size() < size) return std::nullopt;
  for (std::size_t i = 1; i <= segments; ++i) size += field(i) * 8;
  if (size > limit) {
    throw Error(ErrorCode::too_large,
                concat("the peer announced a message of ", size, " bytes; the limit is ", limit));
  }
  return size;
}

bool is_one_frame(std::string_view bytes) {
  try {
    return frame_size(std::as_bytes(std::span(bytes)), bytes.size()) == bytes.size();
  } catch (const Error&) {
    return false;
  }
}

std::span<std::byte> FrameBuffer::space() {
  if (begin_ == end_) {
    begin_ = end_ = 0;
    if (capacity_ == 0 || capacity_ > 16 * usual_capacity_) reallocate(usual_capacity_);
  } else if (end_ == capacity_) {
    move_to_front();
    if (end_ > capacity_ / 2) reallocate(2 * capacity_);
  }
  return {bytes_.get() + end_, capacity_ - end_};
}

std::span<const std::byte> FrameBuffer::take_frame(std::size_t limit) {
  const std::optional<std::size_t> size = frame_size(unread(), limit);
  if (!size || *size > end_ - begin_) return {};
  if (begin_ % 8 != 0) move_to_front();
  return take_raw(*size);
}

std::span<const std::byte> FrameBuffer::take_raw(std::size_t most) {
  const std::span<const std::byte> taken = unread().first(std::min(most, end_ - begin_));
  begin_ += taken.size();
  return taken;
}

void FrameBuffer::move_to_front() {
  std::memmove(bytes_.get(), bytes_.get() + begin_, end_ - begin_);
  end_ -= begin_;
  begin_ = 0;
}

void FrameBuffer::reallocate(std::size_t capacity) {
  auto bytes = std::make_unique_for_overwrite<std::byte[]>(capacity);
  std::copy_n(bytes_.get(), end_, bytes.get());
  bytes_ = std::move(bytes);
  capacity_ = capacity;
}

}  // namespace rollcall::detail
