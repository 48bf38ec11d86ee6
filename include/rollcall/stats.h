#pragma once

#include <rollcall/duration.h>
#include <rollcall/worker_info.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// What Agent::stats() returns, and `rollcall status` shows. New fields and values go last.
namespace rollcall {

enum class WorkerState {
  outside,  ///< Before join(), or after leaving.
  joining,
  running,
  in_barrier,
  shutting_down,
};

/// The state's name as it is spelled above.
std::string_view to_string(WorkerState state);

/// The calls that this worker has run of one function, since it joined or began to serve the function.
struct FunctionStats {
  /// How long one step of a function's calls took. All of it is estimated: times are kept to within 7%, and
  /// of calls that come very fast only one in 16 is timed, and counts 16 times.
  struct Times {
    /// The upper bounds of `buckets`, in seconds.
    static constexpr std::array<double, 18> kBounds{1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01,
                                                    0.03, 0.1,  0.3,  1,    3,    10,   30,   100,  300};

    std::uint64_t count = 0;
    Duration sum{};
    Duration p50{};
    Duration p99{};

    /// For each bound, how many calls took no longer. Empty while the count is 0.
    std::vector<std::uint64_t> buckets{};
  };

  std::string name{};
  std::uint64_t calls = 0;    ///< That have started.
  std::uint64_t running = 0;  ///< Of those, the ones without a result yet.
  std::uint64_t errors = 0;   ///< Of those, the ones that ended in a failure.
  std::uint64_t argument_bytes = 0;
  std::uint64_t result_bytes = 0;

  /// From the start of the handler until its result is complete; zero until a call has ended. These are
  /// estimates: times are kept to within 7%, and of calls quicker than 5 us only one in 16 is timed.
  Duration p50{};
  Duration p99{};

  std::uint64_t queued = 0;  ///< That have arrived, and wait for a thread or for their object's turn.
  Times queue_time{};        ///< From a call's arrival until its handler starts.
  Times handler_time{};      ///< From then until its result is complete, as for the two quantiles above.
};

/// This worker's calls to one other, or to itself.
struct PeerStats {
  int rank = 0;
  std::string transport{};  ///< As Agent::transport_to() gives it.
  std::uint64_t calls = 0;
  std::uint64_t errors = 0;     ///< Timeouts, cancellations and calls that were never sent count too.
  std::uint64_t in_flight = 0;  ///< Calls whose futures are not complete.

  /// The oldest call in flight, if there is one.
  std::string oldest_function{};
  Duration oldest_age{};
};

struct CallInFlight {
  enum class Stage {
    connecting,  ///< This worker made it, and has no connection to send it on yet.
    sent,        ///< This worker made it, and has no answer yet.
    queued,      ///< This worker received it, and has not started it.
    running,     ///< This worker received it, and has not completed its result.
    held,        ///< This worker made it, and keeps it until the callee has room for it.
  };

  std::string function{};
  int peer = 0;  ///< The rank at the other end; -1 for a client from outside the job.
  Stage stage = Stage::sent;
  Duration age{};  ///< Since it was made or received, to within a tick of the kernel: 10 ms at most.

  /// For a `running` call: the part of its age since its handler started.
  Duration time_running{};

  bool is_incoming() const { return stage == Stage::queued || stage == Stage::running; }
};

std::string_view to_string(CallInFlight::Stage stage);

struct LostWorker {
  int rank = 0;
  std::string reason{};
  int incarnation = 0;
  bool has_left = false;  ///< Whether it went by leave().
};

/// One worker at about one moment: the parts are read one after another, while calls go on.
struct Stats {
  /// Threads that are blocked in the library on one thing. A wait for a call is listed after 20 ms.
  struct Wait {
    /// "call", "credit", "collective", "regroup", "barrier", "shutdown", "leave", "join", "worker", "store",
    /// "handler" or "stream".
    std::string kind{};
    std::string text{};  ///< As in the log: "for 'ps' (rank 0) to answer 'push'".
    int peer = -1;       ///< The rank that is awaited, if it is one worker.
    int threads = 0;
    Duration age{};  ///< Of the longest.
  };

  /// This worker's end of a stream that a call has opened.
  struct OpenStream {
    std::string function{};
    int peer = 0;  ///< The rank at the other end.
    bool is_producer = false;
    bool awaits_producer = false;  ///< Whether the consumer has asked for more, and has had no answer yet.
    std::uint64_t items = 0;       ///< That it has sent or received.
    Duration age{};
  };

  /// The calls that this worker has made to one function, on any worker, and that have ended.
  struct CalledFunction {
    std::string name{};
    FunctionStats::Times latency{};      ///< From making a call until its future is complete.
    FunctionStats::Times credit_wait{};  ///< The part of that for which the callee had no room for it.
  };

  WorkerInfo worker{};  ///< Without an address until it has reached the store.
  int pid = 0;
  WorkerState state = WorkerState::outside;
  Duration time_in_state{};
  std::vector<FunctionStats> functions{};    ///< By name. A registered function appears once it is called.
  std::vector<PeerStats> peers{};            ///< By rank: the workers that it has called.
  std::vector<CallInFlight> oldest_calls{};  ///< Oldest first: up to 8 that it made, and 8 that it received.
  std::vector<LostWorker> lost{};            ///< The places that are empty now.
  std::vector<Wait> waits{};

  /// The futures that failed and were dropped without anybody having asked for their outcome.
  std::uint64_t unobserved_failures = 0;

  int incarnation = 0;
  int leader = -1;  ///< The rank that declares losses and admits latecomers; -1 until this worker has joined.
  bool is_elastic = false;

  std::uint64_t open_streams = 0;
  std::vector<OpenStream> oldest_streams{};  ///< Up to 8 of them, oldest first.

  std::vector<CalledFunction> called{};  ///< By name.
};

}  // namespace rollcall
