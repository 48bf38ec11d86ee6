#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// A *part*: the file in which one worker records its timeline. It is a TraceHeader, then kTraceNameBytes of
// names, each ending in a zero byte, and then a ring of TraceEvents. Times are nanoseconds on the worker's
// monotonic clock.
namespace rollcall::detail {

inline constexpr std::string_view kTraceMagic = "rollcall-trace";
inline constexpr std::string_view kTracePartEnding = ".part";
inline constexpr std::uint32_t kTraceVersion = 1;
inline constexpr std::size_t kTraceNameBytes = std::size_t{256} << 10;

/// Texts are padded with zero bytes.
struct TraceHeader {
  std::array<char, 16> magic{};
  std::uint32_t version = kTraceVersion;
  std::int32_t pid = 0;
  std::int32_t rank = -1;  ///< -1 if it has not joined, and has no rank from its settings.
  std::int32_t incarnation = 0;
  std::int64_t wall_offset = 0;  ///< What to add to a time for the host's wall clock.
  std::uint64_t capacity = 0;    ///< Of the ring.

  /// How many events have been recorded. Event n is at n % capacity, and the place of the next may be half
  /// written.
  std::uint64_t count = 0;

  std::array<char, 64> job{};    ///< The same for all workers of a job. Empty until it has joined.
  std::array<char, 64> clock{};  ///< The same for workers that share a monotonic clock.
  std::array<char, 72> host{};
  std::array<char, 256> worker{};
};

struct TraceEvent {
  enum class Kind : std::uint8_t { call, handler, collective, wait, loss, latecomer };

  /// A span has a beginning, and an end or a failure. The last two kinds are instants.
  enum class Edge : std::uint8_t { begin, end, failure, instant };

  std::int64_t time = 0;
  std::uint64_t id = 0;     ///< With the kind and the peer, it tells a span from the others that are open.
  std::int64_t waited = 0;  ///< At a call's end, for credit. At a handler's beginning, in the queue.
  std::int32_t peer = -1;
  std::int32_t peer_incarnation = 0;
  std::uint32_t name = 0;  ///< Its offset among the names.
  Kind kind = Kind::call;
  Edge edge = Edge::instant;
  std::uint16_t unused = 0;
};

inline constexpr std::size_t kTraceRingOffset = sizeof(TraceHeader) + kTraceNameBytes;
static_assert(sizeof(TraceHeader) == 512 && sizeof(TraceEvent) == 40, "another layout needs another version");

}  // namespace rollcall::detail
