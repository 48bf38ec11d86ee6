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

/// A process that joins an elastic job while it runs.
struct Latecomer {
  std::string name{};
  std::string ip{};
  int port = 0;
  std::uint64_t host = 0;  ///< The hash of its host's id.
  std::uint64_t nonce = 0;
  std::string other_ips{};  ///< As in Member.

  bool operator==(const Latecomer&) const = default;
};

/// One change to who is in the job. Every view follows from the entries up to some index.
struct LogEntry {
  enum class Kind {
    joined,        ///< The process takes its rank. The first entry stands for all founders instead.
    leader,        ///< The process leads from here on, in a new term.
    lost,          ///< The process is dead or silent.
    store_failed,  ///< The process is a leader that nobody can succeed, and leaves as the store has failed.

    // Only an elastic job has the rest.
    left,      ///< The process has called leave().
    draining,  ///< Every living worker is in shutdown(), and no other can join any more.
    ended,     ///< No worker has work left.
  };

  std::uint64_t index = 0;  ///< From 1.
  Kind kind = Kind::joined;
  ProcessId process{};
  std::string reason{};    ///< For `lost` and `store_failed`.
  std::uint64_t term = 0;  ///< For `leader`.
  Latecomer latecomer{};   ///< For `joined`.

  bool operator==(const LogEntry&) const = default;
};

using LogEntries = std::vector<LogEntry>;

/// How every log begins, so that no worker has to read these from the store.
inline LogEntries founding_entries() {
  return {{1, LogEntry::Kind::joined}, {2, LogEntry::Kind::leader, {0, 0}, "", 1}};
}
inline constexpr std::uint64_t kFoundingIndex = 2;

}  // namespace rollcall::detail
