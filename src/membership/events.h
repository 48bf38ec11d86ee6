#pragma once

#include <rollcall/error.h>
#include <rollcall/worker_info.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/clock.h"
#include "base/log.h"
#include "membership/log.h"
#include "membership/view.h"

// All that goes into the membership machine, and all that comes out of it.
namespace rollcall::detail {

/// A request to the store. Each is safe to repeat. The kinds are those of Store, except for the last.
struct StoreCall {
  enum class Kind { set, arrive, get, wait, missing, compare_set, erase, list, reconnect };

  Kind kind = Kind::get;
  std::vector<std::string> keys{};    ///< For `list`, the prefix.
  std::vector<std::string> values{};  ///< For `compare_set`, the expected one and then the desired one.
  Duration timeout = forever;         ///< For `get`, `wait` and `reconnect`.
};

struct StoreResult {
  enum class Status {
    done,
    timed_out,  ///< A `get` or `wait` ran out of time, or was cancelled.
    broken,     ///< The connection broke, or a new one was not made in time.
    refused,    ///< The store's port refused a new connection.
    silent,     ///< The store has already been silent for its whole time limit.
    rejected,   ///< Repeating the request would not help, as with a value that is too large.
  };

  Status status = Status::done;
  std::vector<std::string> strings{};  ///< The values or keys asked for. After `compare_set`, what is stored.
  std::optional<Error> error{};        ///< Set for the last four statuses.
};

/// Whom a ping is for. The handshake fails unless that very process answers.
struct PingTarget {
  WorkerInfo worker;
  int incarnation = 0;
  std::string generation{};

  /// Not 0 for an elastic process. Its port goes by this number, as it may be pinged before it knows its
  /// rank.
  std::uint64_t nonce = 0;

  std::string other_ips{};  ///< As in Member.
};

inline PingTarget ping_target(const View& view, int rank, std::string generation) {
  return {(*view.roster)[rank], view.incarnation(rank), std::move(generation), view.roster->nonce(rank),
          view.roster->other_ips(rank)};
}

/// What a latecomer calls itself in handshakes until it has been admitted. No worker is that process.
inline constexpr ProcessId kApplicant{0, -1};

/// A latecomer's request for a place in the job.
struct Applicant {
  int rank = -1;  ///< -1 leaves it to the job, as an empty name does.
  Latecomer process{};
  Duration waited{};  ///< Since its first request.
};

/// A worker that has stopped answering the sender of a ping.
struct Suspicion {
  ProcessId process{};
  Duration silence{};
  bool has_exited = false;  ///< The sender has proof of that.
};

/// Says that the sender has heard from a suspect, and how long ago.
struct SignOfLife {
  ProcessId process{};
  Duration age{};
};

/// A heartbeat. With a `log_index` of 0 it comes from a process that has not joined, and only asks whether
/// the receiver is there.
struct Ping {
  std::uint64_t log_index = 0;
  LogEntries entries{};  ///< Those that the receiver lacked when the sender last heard from it.
  std::vector<Suspicion> suspicions{};

  // The rest is for elastic jobs.

  /// How far the log is known to have reached the sender and all workers below it in the watch tree.
  std::uint64_t spread_index = 0;

  std::uint64_t resigned_term = 0;  ///< The last one whose leader has lost the store.
  bool is_leaving = false;          ///< The sender asks the leader to record its leave().
  std::optional<Applicant> applicant{};
};

struct PingAnswer {
  std::uint64_t log_index = 0;
  LogEntries entries{};  ///< Those after the ping's index.
  std::vector<SignOfLife> signs_of_life{};
  bool gave_up_on_sender = false;
  bool is_deposed = false;          ///< The answer is from a worker whose keys another job has taken over.
  std::uint64_t spread_index = 0;   ///< As in a ping.
  std::uint64_t resigned_term = 0;  ///< As in a ping.
  std::string refusal{};            ///< Why the leader refuses the applicant.
};

enum class PingFailure {
  closed,        ///< The peer closed, in order, a connection that had worked.
  broken,        ///< A connection that had worked was reset.
  refused,       ///< The port refused a new connection.
  reset,         ///< A new connection ended before it brought an answer.
  no_route,      ///< The host could not be reached.
  replaced,      ///< Another job or worker has the port now.
  other_token,   ///< A worker with another token has the port.
  no_resources,  ///< This process lacks a descriptor or memory, which says nothing about the peer.
};

namespace event {

/// The application asks to join. It may ask again, with another store, after `unavailable`.
struct JoinRequested {
  TimePoint deadline = kNever;
  bool hosts_store = false;         ///< The store ends when this process gives up.
  bool leader_hosts_store = false;  ///< Losing the store means losing rank 0.
  std::string advice{};             ///< What rank 0 says if others are slow to come.
};

/// The application's other requests. One request runs at a time, and each ends in RequestEnded.
enum class Requested {
  barrier,
  enter_shutdown,  ///< Ends once every living worker has asked for it.
  drain,           ///< Ends once no worker has work left; on the leader, once the others have left too.
  withdraw,        ///< Ends once an elastic job's log says that this worker has left.
  leave,           ///< Gives other workers a moment to hear what made this one leave.
};

/// The application has given up the job. A request that is running ends as not_initialized.
struct Abandoned {};

struct StoreAnswered {
  std::uint64_t id = 0;
  StoreResult result{};
};

/// The answer to AwaitIdleness. The worker is idle if nothing is unfinished.
struct ActivityCounted {
  std::uint64_t id = 0;
  std::uint64_t unfinished = 0;  ///< Calls, handlers and continuations.
  std::uint64_t finished = 0;
  std::uint64_t abandoned = 0;  ///< Pending results of calls that were cancelled or timed out.
};

struct PingReceived {
  std::uint64_t id = 0;
  ProcessId sender{};
  Ping ping{};
};

/// The connection that brought the answer is the peer's from now on, and its other pings have been dropped.
struct PingAnswered {
  int rank = 0;
  std::uint64_t id = 0;
  PingAnswer answer{};
};

/// With an id of 0, the peer's connection has ended while no ping was under way on it.
struct PingFailed {
  int rank = 0;
  std::uint64_t id = 0;
  PingFailure cause = PingFailure::broken;
  std::string text{};
};

/// Asks whether a worker answers a new ping. It ends in CheckEnded.
struct CheckRequested {
  int rank = 0;
};

/// Sent about once a second: the workers that owe this one a reply.
struct RepliesOwed {
  std::vector<int> ranks{};
};

/// The process is short of descriptors, and these workers owe it nothing.
struct LinksClosed {
  std::vector<int> ranks{};
};

struct TimerFired {};

}  // namespace event

using Event =
    std::variant<event::JoinRequested, event::Requested, event::Abandoned, event::StoreAnswered,
                 event::ActivityCounted, event::PingReceived, event::PingAnswered, event::PingFailed,
                 event::CheckRequested, event::RepliesOwed, event::LinksClosed, event::TimerFired>;

namespace effect {

/// It ends in StoreAnswered.
struct CallStore {
  std::uint64_t id = 0;
  StoreCall call{};

  /// Whether it serves the application's request, whose thread is waiting and can therefore run it.
  bool is_for_request = true;
};

/// Waits for this worker to have no work, or for the timeout. It ends in ActivityCounted.
struct AwaitIdleness {
  std::uint64_t id = 0;
  Duration timeout = forever;
};

/// The machine no longer wants the answer to one of the two above.
struct CancelWait {
  std::uint64_t id = 0;
};

/// It ends in PingAnswered or PingFailed, unless it is dropped first.
struct SendPing {
  std::uint64_t id = 0;
  PingTarget target{};
  Ping ping{};
  bool on_new_connection = false;  ///< Otherwise it takes the peer's connection, if there is one.
};

struct DropPing {
  int rank = 0;
  std::uint64_t id = 0;
};

/// Drops the peer's pings and closes its connection.
struct Disconnect {
  int rank = 0;
};

/// Comes out of the very step that takes the PingReceived.
struct AnswerPing {
  std::uint64_t id = 0;
  PingAnswer answer{};
};

/// Also comes unasked, for a living worker that owes a reply and cannot be reached.
struct CheckEnded {
  int rank = 0;
  bool has_answered = false;

  /// Why the calls to that worker must fail. Not set if it has answered, or is lost.
  std::optional<Error> failure{};
};

/// Replaces the one timer.
struct SetTimer {
  TimePoint when{};
};

/// From now on this worker's port answers to that generation, and to no other.
struct EnterGeneration {
  std::string generation{};
  ProcessId self{};  ///< What this worker calls itself in handshakes.
};

struct PublishView {
  std::shared_ptr<const View> view{};
};

/// It is time for the request to log what it waits for. The text follows "has waited 10 s".
struct ReportWait {
  std::string text{};
};

struct WriteLog {
  LogLevel level = LogLevel::debug;
  std::string text{};
};

struct RequestEnded {
  std::optional<Error> failure{};
};

}  // namespace effect

using Effect = std::variant<effect::CallStore, effect::AwaitIdleness, effect::CancelWait, effect::SendPing,
                            effect::DropPing, effect::Disconnect, effect::AnswerPing, effect::CheckEnded,
                            effect::SetTimer, effect::EnterGeneration, effect::PublishView,
                            effect::ReportWait, effect::WriteLog, effect::RequestEnded>;

}  // namespace rollcall::detail
