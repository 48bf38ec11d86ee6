#pragma once

#include <rollcall/stats.h>

#include <string>
#include <vector>

#include "cli/common/outside_client.h"
#include "net/endpoint.h"

// A job as `rollcall status` sees it, and the steps that fill that in and print it.
namespace rollcall::detail {

struct WorkerView {
  enum class Condition {
    absent,   ///< It has not claimed its rank.
    answers,  ///< Only then is `stats` filled in.
    silent,   ///< It is frozen or cannot be reached from here.
    dead,     ///< Its port is closed, or is another process's.
    lost,     ///< The job has declared it lost.
    left,     ///< It is done with the job.
    unused,   ///< No process has held this rank: a latecomer has skipped it.
  };

  WorkerInfo info{};
  std::string host{};
  int pid = 0;  ///< 0 if unknown.
  Condition condition = Condition::absent;
  std::string problem{};
  bool has_arrived = false;  ///< The store shows it at the current barrier.
  Stats stats{};
  int incarnation = 0;      ///< -1 if unknown.
  std::string other_ips{};  ///< As in Member.

  bool answers() const { return condition == Condition::answers; }
  bool is_unused() const { return condition == Condition::unused; }
  bool is_in(WorkerState state) const { return answers() && stats.state == state; }

  /// Its own state if it answers, and otherwise its condition.
  std::string_view state() const;
  std::string address() const { return info.port != 0 ? Endpoint{info.ip, info.port}.to_string() : ""; }
};

/// Some workers that wait for some others.
struct Wait {
  std::string
      kind;  ///< "join", "barrier", "shutdown", "collective", "regroup", "worker", "stream" or "call".
  std::vector<int> waiters{};
  std::vector<int> awaited{};  ///< Empty if the waiters name nobody.
  Duration longest{};
  std::string function{};

  /// "in a barrier", or "to answer 'push'".
  std::string place() const;
};

/// Workers at the end of a chain of waits, and what they are doing instead; or workers that wait in a circle.
struct Cause {
  std::vector<int> ranks;
  std::string text;
};

struct JobView {
  std::string run{};                  ///< The prefix of its keys, if it has one.
  std::string note{};                 ///< What limits this view, if anything does.
  std::vector<WorkerView> workers{};  ///< By rank.
  std::vector<Wait> waits{};          ///< Longest first.
  std::vector<Cause> causes{};

  bool is_elastic = false;
  int leader = 0;

  /// How many workers started the job. 0 if that is unknown, as it is without the store.
  int founders = 0;

  /// Whether an elastic job has begun to drain, and admits nobody any more. False if that is unknown.
  bool is_ending = false;

  /// The ranks that a replacement could take. None in a fixed job.
  std::vector<int> empty_places() const;

  /// "'ps' (rank 0)" for one, and "ranks 1-7" for more.
  std::string describe(const std::vector<int>& ranks) const;
};

/// Lists the workers from the job's store. Throws as open_store_as_observer() does, and invalid_argument if
/// the store has several jobs and the URL picks none.
JobView find_in_store(const Setting& url, const Access& access);

/// Lists them from one worker's table. Throws `unavailable`, `timeout` or `unauthenticated`.
JobView find_through_worker(const Endpoint& endpoint, const Access& access);

/// Asks every worker that is not absent, many at once, and sets its condition.
void ask_workers(JobView& job, const Access& access);

/// Works out who is lost, who is waiting for whom, and why.
void explain_waits(JobView& job);

/// The circles in the job's waits that are old enough to be deadlocks. `only_waits` says, by rank, which
/// workers do nothing else.
std::vector<Cause> find_circles(const JobView& job, const std::vector<bool>& only_waits);

/// Without `everything`, long tables are cut short.
std::string as_text(const JobView& job, bool everything);
std::string as_json(const JobView& job);
std::string as_prometheus(const JobView& job);

}  // namespace rollcall::detail
