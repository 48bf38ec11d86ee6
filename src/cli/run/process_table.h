#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace rollcall::detail {

struct ProcessEntry {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t group = 0;
  char state = 0;  ///< As in ps, or 0 if /proc hides the process.
  std::string name{};
  std::uint64_t caught_signals = 0;

  bool catches(int signal) const { return (caught_signals >> (signal - 1) & 1) != 0; }

  /// The process that traces it now, or 0.
  pid_t read_tracer() const;

  /// The same, but 0 if the program traces itself from a fork, as LeakSanitizer does at exit.
  pid_t read_debugger() const;

  /// Whether it is a worker, between init_rpc and shutdown. A child that a worker has forked is none.
  bool is_in_a_job() const;
};

/// This process's descendants, as /proc listed them at one moment.
class ProcessTable {
 public:
  ProcessTable();

  const std::vector<ProcessEntry>& children_of(pid_t pid) const;

  /// That process, the members of the group that has its number, and the descendants of all those. A parent
  /// comes before its children.
  std::vector<ProcessEntry> family_of(pid_t leader) const;

  bool contains(pid_t pid) const;

 private:
  std::map<pid_t, std::vector<ProcessEntry>> by_parent_;
};

}  // namespace rollcall::detail
