#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace rollcall::detail {

/// The whole size of the Cap'n Proto message, in standard stream framing, that starts with `prefix`; nothing
/// if its segment table is not complete yet. Throws too_large beyond `limit`, or `unavailable` if it is no
/// message.
std::optional<std::size_t> frame_size(std::span<const std::byte> prefix, std::size_t limit);

/// Whether the bytes are exactly one message.
bool is_one_frame(std::string_view bytes);

/// Collects a stream's bytes and cuts them into messages. It grows with the bytes that have arrived, never
/// with an announced length. One thread at a time may use it, and each call invalidates the spans given out
/// before.
class FrameBuffer {
 public:
  explicit FrameBuffer(std::size_t usual_capacity = 4096) : usual_capacity_(usual_capacity) {}

  /// Where to read to. Never empty.
  std::span<std::byte> space();
  void commit(std::size_t count) { end_ += count; }

  /// Takes the next whole message, aligned to 8 bytes; empty if there is none yet. Throws as frame_size()
  /// does.
  std::span<const std::byte> take_frame(std::size_t limit);

  /// Takes up to `most` bytes that are not framed.
  std::span<const std::byte> take_raw(std::size_t most);

  std::span<const std::byte> unread() const { return {bytes_.get() + begin_, end_ - begin_}; }

 private:
  void move_to_front();
  void reallocate(std::size_t capacity);

  std::size_t usual_capacity_;
  std::unique_ptr<std::byte[]> bytes_;
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace rollcall::detail
