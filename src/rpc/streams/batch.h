#pragma once

#include <rollcall/detail/payload.h>

#include <cstdint>

namespace rollcall::detail {

/// Items of a stream, encoded back to back. Bytes before the first item and after the last are ignored.
struct Batch {
  /// A producer waits once its batch has this many items or bytes. At most three batches are unread: the one
  /// that the consumer is reading, the one on its way, and the one that is being filled.
  static constexpr std::uint64_t kMostItems = 1024;
  static constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 20;

  /// How many bytes to_result() adds.
  static constexpr std::size_t kTrailerSize = 3 * sizeof(std::uint64_t);

  /// The batch as the result of a call. Its figures go last, so that the items keep their alignment.
  Payload to_result() &&;

  /// Throws invalid_argument if that is no batch.
  static Batch from_result(Payload&& result);

  /// Takes the last item out, into a batch of its own. It copies all the bytes.
  Batch split_off_last();

  Payload bytes{};
  std::uint64_t start = 0;  ///< Where the first item begins.
  std::uint64_t count = 0;
  bool is_last = false;                  ///< The stream ends after it.
  std::uint64_t start_of_last_item = 0;  ///< 0 if unknown.
};

}  // namespace rollcall::detail
