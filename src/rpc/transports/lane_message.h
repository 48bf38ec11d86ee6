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
    please_close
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
};

/// No writer makes a larger frame, and no reader takes one.
inline constexpr std::size_t kLargestLaneFrame = std::size_t{256} << 10;

}  // namespace rollcall::detail
