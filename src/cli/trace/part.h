#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "rpc/exec/trace_format.h"

namespace rollcall::detail {

/// Something that a worker did from one time to another, or an instant. Times are as in its part.
struct TraceSpan {
  enum class Outcome { succeeded, failed, unfinished };

  TraceEvent::Kind kind = TraceEvent::Kind::call;
  std::string name{};
  std::uint64_t id = 0;
  int peer = -1;
  int peer_incarnation = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t waited = 0;
  Outcome outcome = Outcome::succeeded;
  bool has_begin = true;  ///< False if that has been overwritten. It then begins with the oldest event.
};

/// One worker's file. It holds only the header, so that thousands of parts fit into memory.
struct TracePart {
  /// Throws invalid_argument if the file is no part, or `unavailable`.
  explicit TracePart(std::string file);

  /// In the order of their beginnings. One that is unfinished ends with the last event. Throws as above.
  std::vector<TraceSpan> read_spans() const;

  bool has_dropped_events() const { return header.count >= header.capacity; }

  std::string path;
  TraceHeader header;
  std::string job;
  std::string clock;
  std::string title;  ///< "'ps' (rank 0), pid 12 on a1".

  /// Of the events that it holds.
  std::int64_t first_time = 0;
  std::int64_t last_time = 0;
};

/// The parts at these paths and in these folders, by rank and incarnation. In a folder, it passes over those
/// that hold nothing or are damaged, and logs the latter.
std::vector<TracePart> find_trace_parts(const std::vector<std::string>& paths);

}  // namespace rollcall::detail
