#pragma once

#include <cstddef>
#include <cstdint>

namespace rollcall::detail {

/// An Entry of schema/lane.capnp, which explains the fields.
struct LaneEntry {
  enum class Kind : std::uint16_t {
    call,
    reply,
    cancel,
    piece,
    abandon,
    small_credit,
    large_credit,
    please_close,
    shared,
    forget_segment,
    early
  };

  Kind kind = Kind::call;
  bool in_pieces = false;
  bool took_no_credit = false;
  std::uint16_t failure = 0;
  std::uint64_t id = 0;
  std::uint64_t size = 0;
  std::uint64_t function = 0;
  std::uint64_t signature = 0;
  std::uint64_t timeout_nanoseconds = 0;
  bool follows_frame = false;
};

/// A payload that follows its frame is padded to whole words, so that the next frame is aligned.
constexpr std::size_t padded_size(std::size_t size) { return (size + 7) / 8 * 8; }

/// No writer makes a larger frame, and no reader takes one.
inline constexpr std::size_t kLargestLaneFrame = std::size_t{256} << 10;

}  // namespace rollcall::detail
