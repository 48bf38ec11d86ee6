#include "membership/applications.h"

#include <algorithm>

#include "base/text.h"

namespace rollcall::detail {
namespace {

// Every worker's roster grows to the highest rank, so a mistyped one must not get in.
constexpr int kMostSkippedRanks = 1 << 16;

// An application may arrive twice, or after its sender has been admitted and lost. So it counts only if its
// sender had seen every entry about itself.
bool is_outdated(const Applicant& applicant, std::uint64_t log_index, const JobLog& log) {
  if (!log.is_whole_after(log_index)) return true;
  return std::ranges::any_of(log.entries_after(log_index), [&](const LogEntry& entry) {
    return entry.kind == LogEntry::Kind::joined && entry.latecomer.nonce == applicant.process.nonce;
  });
}

int next_rank(const Roster& roster, const LogEntries& unwritten) {
  int rank = roster.size();
  for (const LogEntry& entry : unwritten) rank = std::max(rank, entry.process.rank + 1);
  return rank;
}

// Whether an entry that the roster does not show yet could change the answer to this applicant.
bool must_await(const LogEntries& unwritten, int rank, const Latecomer& process) {
  return std::ranges::any_of(unwritten, [&](const LogEntry& entry) {
    return entry.kind == LogEntry::Kind::draining || entry.process.rank == rank ||
           entry.latecomer.name == process.name || entry.latecomer.nonce == process.nonce;
  });
}

std::string find_conflict(const Roster& roster, int rank, const std::string& name) {
  if (const int owner = roster.rank_of(name); owner >= 0 && owner != rank) {
    return concat("the name ", quote(name), " belongs to rank ", owner, ", not to rank ", rank,
                  "; a replacement gives that rank or none, and a new worker another name");
  }
  if (roster.has_rank(rank) && roster[rank].name != name) {
    return concat("rank ", rank, " belongs to the name ", quote(roster[rank].name), ", not to ", quote(name),
                  "; a replacement gives that name, and a new worker an unused rank or none");
  }
  if (rank >= std::min(roster.size() + kMostSkippedRanks, kMostRanks)) {
    return concat("rank ", rank, " is too far beyond the job's highest rank, ", roster.size() - 1);
  }
  return "";
}

}  // namespace

std::string consider_applicant(const Applicant& applicant, std::uint64_t log_index, const JobState& job,
                               FailureDetector& detector, Leadership& leadership) {
  if (!leadership.leads()) return "";
  const View& view = job.view();
  const Roster& roster = job.roster();
  if (!view.is_elastic || view.phase != View::Phase::running || is_outdated(applicant, log_index, job.log()))
    return "";

  Latecomer process = applicant.process;
  int rank = applicant.rank >= 0 ? applicant.rank : roster.rank_of(process.name);
  if (rank < 0) rank = next_rank(roster, leadership.unwritten());
  if (process.name.empty()) process.name = roster.has_rank(rank) ? roster[rank].name : concat("worker", rank);
  if (must_await(leadership.unwritten(), rank, process)) return "";
  if (std::string conflict = find_conflict(roster, rank, process.name); !conflict.empty()) return conflict;

  if (view.is_alive(rank)) {
    if (rank != view.own_rank && !detector.check_claimed_place(rank, applicant.waited)) return "";
    return concat(roster.describe(rank), " is alive, at ", roster[rank].ip, " port ", roster[rank].port,
                  "; a worker's place can be taken only once it is lost or has left");
  }
  const int incarnation = roster.has_rank(rank) ? roster.incarnation(rank) + 1 : 0;
  leadership.append(
      {.kind = LogEntry::Kind::joined, .process = {rank, incarnation}, .latecomer = std::move(process)});
  return "";
}

}  // namespace rollcall::detail
