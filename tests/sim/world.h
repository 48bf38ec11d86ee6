#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "invariants.h"
#include "membership/machine.h"
#include "network.h"
#include "store/core/key_table.h"

// A whole job on one thread. Each process runs the real membership machine; all around it is a model.
namespace rollcall::sim {

/// How often each thing was injected or seen.
using Tally = std::map<std::string, std::uint64_t>;

/// What a seed has chosen for its job.
struct JobShape {
  int size = 1;
  int fan_out = 32;
  Duration peer_timeout{30};
  Duration join_timeout{60};
  bool leader_hosts_store = false;
  int barriers = 0;

  bool is_elastic = false;
  Duration rejoin_timeout{};

  /// One in so many workers of an elastic job ends with leave(); 0 for none.
  int leaves_one_in = 0;

  /// Until then, the workers of an elastic job go on computing instead of shutting down.
  TimePoint busy_until{};

  /// About how long a worker computes between two of its requests.
  Duration step_time{1};

  Duration ping_interval() const { return std::min<Duration>(peer_timeout / 4, 1s); }
};

/// A process's control connections, as the Pinger keeps them in a real one.
class PingModel {
 public:
  explicit PingModel(Process& owner) : owner_(owner) {}

  void send(const effect::SendPing& ping);
  void drop(int rank, std::uint64_t id) { peers_[rank].pings.erase(id); }
  void disconnect(int rank) { peers_.erase(rank); }

  /// Ends the connections to that process, as its exit or a firewall would. Null stands for all.
  void end_connections_to(const Process* server, bool in_order);

 private:
  struct Peer {
    Process* server = nullptr;  // Set while there is a connection.
    std::uint64_t connection = 0;
    std::map<std::uint64_t, std::uint64_t> pings;  // By id, the connection that each is on.
  };

  void dial(const effect::SendPing& ping);
  void deliver(const effect::SendPing& ping, Process& server, bool is_new);
  void fail(const effect::SendPing& ping, int from_host, PingFailure cause);
  void end_connection(int rank, std::uint64_t connection, bool in_order);

  Process& owner_;
  std::map<int, Peer> peers_;
};

/// The store's server, around the real KeyTable, and its clients' connections.
class StoreModel {
 public:
  explicit StoreModel(World& world) : world_(world) {}

  /// Null if it runs on a host of its own.
  Process* holder = nullptr;
  bool is_up = true;
  bool is_frozen = false;
  bool is_full = false;  ///< It fails every write.

  int host() const;
  bool is_running() const;
  const KeyTable& table() const { return *table_; }

  void connect(const Process& client) { connections_[&client] = {}; }
  bool needs_reconnect(const Process& client) {
    return connections_[&client].failure || connections_[&client].loses_next_reply;
  }
  void call(Process& client, const effect::CallStore& request);
  void cancel(const Process& client, std::uint64_t id) { connections_[&client].open.erase(id); }

  /// The client's calls fail, though those that are on their way may still take effect.
  void reset(Process& client);

  /// Resets the client's connection just after its next write has taken effect.
  void lose_next_reply(const Process& client) { connections_[&client].loses_next_reply = true; }

  /// Ends the server with all its keys.
  void stop();

 private:
  struct OpenCall {
    std::unique_ptr<KeyTable::Wait> wait{};
  };
  struct Connection {
    std::optional<StoreResult::Status> failure{};
    bool loses_next_reply = false;
    std::map<std::uint64_t, OpenCall> open{};
  };

  void reconnect(Process& client, const effect::CallStore& request);
  void serve(Process& client, const effect::CallStore& request);
  std::vector<std::string> execute(const Process& client, const StoreCall& call);
  void write(const Process& client, const std::string& key, const std::string* value);
  void reply(Process& client, std::uint64_t id, std::vector<std::string> strings);
  void end_call(Process& client, std::uint64_t id, StoreResult result);
  void count_silence(Process& client, std::uint64_t id, Duration silence);
  void fail_calls(Process& client, StoreResult::Status status);

  World& world_;
  std::unique_ptr<KeyTable> table_ = std::make_unique<KeyTable>();
  std::map<const Process*, Connection> connections_;  // Only looked up: its order differs between runs.
};

/// A worker's program: it joins, passes barriers, calls others in between, and shuts down.
class Program {
 public:
  explicit Program(Process& owner) : owner_(owner) {}

  void join();
  void on_request_ended(const std::optional<Error>& failure);
  void on_view();
  void on_check_ended(const effect::CheckEnded& ended);
  void await_idleness(const effect::AwaitIdleness& request);

  std::uint64_t unfinished() const { return begun_ - finished_; }

  int barriers_entered = 0;
  int barriers_passed = 0;
  bool has_entered_shutdown = false;
  bool is_withdrawing = false;
  bool is_leaving = false;
  std::optional<Error> first_failure;

  /// The first that is not a barrier's over a founder's loss, which the program of an elastic job expects.
  std::optional<Error> first_surprise;

 private:
  struct Call {
    ProcessId callee;
    bool is_sent;
    Action on_end;
  };

  void ask(event::Requested request);
  void compute();
  void go_on();
  void withdraw_when_idle();
  void leave();
  void call_somebody(Action on_end);
  void send_call(std::uint64_t id);
  void serve_call(Process& caller, std::uint64_t id);
  void end_call(std::uint64_t id);
  void end_unit();
  void report_calls();
  void report_activity(std::uint64_t id);

  Process& owner_;
  TimePoint join_deadline_ = kNever;
  std::optional<event::Requested> request_;  // Empty while it joins.
  std::map<std::uint64_t, Call> calls_;
  std::uint64_t begun_ = 0;
  std::uint64_t finished_ = 0;
  std::uint64_t idleness_request_ = 0;
};

/// One process, on a host of its own.
struct Process {
  Process(World& in, int index, const Member& member);

  /// Runs `action` now, or once the process is no longer frozen, or never if it has ended.
  void run(Action action);
  void run_after(Duration delay, Action action);
  void step(const Event& event);

  void freeze() { ++freezes; }
  void thaw();

  /// Its port closes, and its connections end: in order, or as often when a process is killed, with a reset.
  void end(bool in_order);

  int rank() const { return view ? view->own_rank : self.info.rank; }
  std::string name() const { return concat('p', host, "/rank", rank()); }

  World& world;
  const int host;
  const Member self;
  Machine machine;
  PingModel pings{*this};
  Program program{*this};

  bool has_ended = false;
  int freezes = 0;
  int descriptor_shortages = 0;
  std::string generation;
  ProcessId id = kApplicant;  ///< What it calls itself in handshakes.
  std::shared_ptr<const View> view;
  PingAnswer last_answer;

 private:
  void carry_out(const Effect& effect);

  std::vector<Action> deferred_;
  std::uint64_t timers_set_ = 0;
};

struct World {
  World(std::uint64_t seed, std::ostream* trace, Tally& counts) : time(seed, trace), tally(counts) {}

  /// Starts a process. With the port of one that has ended, it takes that port over.
  Process& start(int rank, std::uint16_t token = 0) { return start(concat("worker", rank), rank, token); }
  Process& start(const std::string& name, int rank, std::uint16_t token = 0, std::optional<int> port = {});
  Process* listener_at(int port);
  Process* find_by_nonce(std::uint64_t nonce);

  Timeline time;
  Tally& tally;
  JobShape shape;
  Network network{time};
  StoreModel store{*this};
  Invariants invariants{*this};
  std::deque<Process> processes;
  int running = 0;
  std::uint64_t steps = 0;
  TimePoint paused_until{};  ///< When the last pause of the whole job ends.
};

}  // namespace rollcall::sim
