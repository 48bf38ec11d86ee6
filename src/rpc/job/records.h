#pragma once

#include <rollcall/error.h>
#include <rollcall/worker_info.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "membership/roster.h"
#include "rpc/job/losses.h"

// The records of schema/job.capnp, which explains the fields. Decoding throws `unavailable` on malformed
// bytes.
namespace rollcall::detail {

std::uint32_t protocol_version();

struct Member {
  WorkerInfo info;
  int world_size = 1;
  std::string host_id{};
  std::string host_name{};
  int pid = 0;
  std::uint64_t nonce = 0;
  std::string generation{};
  std::uint32_t protocol = protocol_version();

  /// Fills in this host and process, and a fresh nonce.
  static Member here(WorkerInfo info, int world_size);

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
std::shared_ptr<const Roster> decode_table(std::string_view table, int own_rank);

struct Arrival {
  bool leaving = false;
  std::uint64_t activity = 0;
  std::uint64_t unwanted = 0;

  std::string encode() const;
  static Arrival decode(std::string_view bytes);
};

struct Release {
  enum class Step { pass, mismatch, drain, depart };

  Step step = Step::pass;
  std::vector<int> leavers{};
  std::vector<Loss> losses{};

  std::string encode() const;
  static Release decode(std::string_view bytes);
};

}  // namespace rollcall::detail
