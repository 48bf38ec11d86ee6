#pragma once

// What the chaos tests of fixed and of elastic jobs share.

#include <cstdlib>
#include <thread>

#include "cluster.h"
#include "ledger.h"

namespace rollcall::test {

/// Runs `job` for the seeds of ROLLCALL_CHAOS_SEEDS, or else of `usual`, both FIRST-LAST. Several run at a
/// time, since a job mostly waits.
inline void for_each_chaos_seed(const char* usual, const std::function<void(unsigned)>& job) {
  const char* const chosen = std::getenv("ROLLCALL_CHAOS_SEEDS");
  const std::string range = chosen != nullptr ? chosen : usual;
  std::atomic<unsigned> next = std::stoul(range);
  const unsigned last = std::stoul(range.substr(range.find('-') + 1));
  std::vector<std::jthread> runners(kSanitized ? 2 : 4);
  for (std::jthread& runner : runners) {
    runner = std::jthread([&] {
      for (unsigned seed = next++; seed <= last; seed = next++) job(seed);
    });
  }
}

struct LedgerCheck {
  std::string problems;  ///< One a line.
  long acknowledged = 0;
};

/// For a job whose processes have all ended.
inline LedgerCheck check_ledger(const Ledger& ledger, const std::function<bool(int process)>& was_killed) {
  using Fate = Ledger::Fate;
  LedgerCheck check;
  for (std::uint32_t id = 0; id < ledger.calls; ++id) {
    const Ledger::Entry& call = ledger.entries.at(id);
    const auto expect = [&](bool holds, const char* problem) {
      if (!holds) check.problems += concat("call ", id, " of process ", int{call.caller}, ' ', problem, '\n');
    };
    expect(call.runs <= 1, "ran twice");
    expect(call.fate != Fate::acknowledged || call.runs == 1, "was acknowledged and did not run");
    expect(call.fate != Fate::refused || call.runs == 0, "was refused as overloaded and ran");
    expect(call.fate != Fate::wrong_result, "got a wrong result");
    expect(call.fate != Fate::pending || was_killed(call.caller), "never ended");
    expect(call.runs == 0 || call.seen_incarnation == call.caller_incarnation,
           "was taken for that of another incarnation");
    expect(call.runs == 0 || call.runner_incarnation >= call.callee_incarnation,
           "ran on a worker that its caller knew to be replaced");
    if (call.fate == Fate::acknowledged) ++check.acknowledged;
  }
  return check;
}

}  // namespace rollcall::test
