#pragma once

#include <rollcall/error.h>
#include <rollcall/worker_info.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "membership/log.h"
#include "membership/roster.h"

// The records of schema/job.capnp, which explains the fields. Decoding throws `unavailable` on malformed
// bytes.
namespace rollcall::detail {

std::uint32_t protocol_version();

/// A process's claim to a rank.
struct Member {
  WorkerInfo info;
  int world_size = 1;
  std::string host_id{};
  std::string host_name{};
  int pid = 0;
  std::uint64_t nonce = 0;
  std::string generation{};
  std::uint32_t protocol = protocol_version();
  std::uint16_t token_tag = 0;
  bool has_ended = false;
  bool is_elastic = false;
  bool hosts_store = false;
  std::string other_ips{};

  /// Stands for the host's id in an elastic job's table and log.
  std::uint64_t host_hash() const;

  /// "'ps' (rank 0, host a1, pid 4711)".
  std::string describe() const;

  std::string encode() const;
  static Member decode(std::string_view bytes);
};

/// Superseded, if it has neither a failure nor chunks.
struct Outcome {
  std::optional<Error> failure{};
  std::string first_chunk{};
  std::uint32_t chunks = 0;

  std::string encode() const;
  static Outcome decode(std::string_view bytes);
};

std::string encode_table(const std::vector<Member>& members);
bool table_holds(std::string_view table, const Member& member);

/// `own_rank` is -1 for a process that is not a founder.
std::shared_ptr<const Roster> decode_table(std::string_view table, int own_rank);

/// The end of the job's log.
struct LogHead {
  std::uint64_t term = 0;
  std::uint64_t index = 0;
  std::uint64_t writer = 0;
  std::uint64_t snapshot = 0;
  LogEntries entries{};
  std::uint64_t snapshot_id = 0;
  std::uint32_t snapshot_chunks = 0;
  std::uint64_t revision = 0;
  bool is_challenged = false;
  bool is_vacant = false;
  bool is_superseded = false;

  std::string encode() const;
  static LogHead decode(std::string_view bytes);
};

std::string encode_snapshot(const LogEntries& entries);
LogEntries decode_snapshot(const std::vector<std::string>& chunks);

struct Arrival {
  bool leaving = false;
  std::uint64_t activity = 0;
  std::uint64_t unwanted = 0;
  std::string unreached{};

  std::string encode() const;
  static Arrival decode(std::string_view bytes);
};

struct Release {
  enum class Step { pass, mismatch, drain, depart, unreached, lost };

  Step step = Step::pass;
  std::vector<int> leavers{};
  std::uint64_t log_index = 0;
  std::string unreached{};

  std::string encode() const;
  static Release decode(std::string_view bytes);
};

}  // namespace rollcall::detail
