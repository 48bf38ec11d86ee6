#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rollcall::detail {

/// One process of a job. The processes that hold a rank in turn differ in their incarnation.
struct ProcessId {
  int rank = -1;
  int incarnation = 0;

  bool operator==(const ProcessId&) const = default;
};

/// One change to who is in the job. Every view follows from the entries up to some index.
struct LogEntry {
  enum class Kind {
    joined,  ///< The founders' table, which is stored apart. `process` is unused.
    leader,  ///< The process leads from here on, in a new term.
    lost,    ///< The process is dead or silent.
    left,    ///< The process is the leader, and leaves because the store has failed.
  };

  std::uint64_t index = 0;  ///< From 1, without gaps.
  Kind kind = Kind::joined;
  ProcessId process{};
  std::string reason{};

  bool operator==(const LogEntry&) const = default;
};

using LogEntries = std::vector<LogEntry>;

/// How every log begins, so that no worker has to read these from the store.
inline LogEntries founding_entries() {
  return {{1, LogEntry::Kind::joined}, {2, LogEntry::Kind::leader, {0, 0}}};
}
inline constexpr std::uint64_t kFoundingIndex = 2;

}  // namespace rollcall::detail
