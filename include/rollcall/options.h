#pragma once

#include <rollcall/duration.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace rollcall {

class Store;

/// How a worker joins its job. A field that is set beats the query of the master's URL, then its variable,
/// then the launcher's value. New fields go last.
struct Options {
  /// ROLLCALL_NAME. Unique in the job: 1 to 256 bytes of UTF-8 without control characters. Default:
  /// worker<rank>.
  std::string name{};

  /// ROLLCALL_RANK and ROLLCALL_WORLD_SIZE. Default: the launcher's, else 0 and 1.
  std::optional<int> rank{};
  std::optional<int> world_size{};

  /// ROLLCALL_MASTER. Where the job meets: host:port, [v6]:port or a rendezvous URL. Default: the launcher's.
  std::string master_endpoint{};

  /// ROLLCALL_WORKER_ENDPOINT. Where to listen: host:port, or host:first-last for the first free port of a
  /// range. Default: PADDLE_WORKER_ENDPOINT, else a free port on the local address of the store connection,
  /// or on every interface if that does not show which network the job uses.
  std::string worker_endpoint{};

  /// ROLLCALL_ADVERTISE. What the others dial; port 0 stands for the listening port. Default: where it
  /// listens.
  std::string advertised_endpoint{};

  /// ROLLCALL_JOIN_TIMEOUT. How long to wait for the others. Default: FLAGS_stop_check_timeout, else 900 s.
  std::optional<Duration> join_timeout{};

  /// ROLLCALL_PEER_TIMEOUT. The silence after which a worker is lost. Default: 30 s.
  std::optional<Duration> peer_timeout{};

  /// ROLLCALL_TOKEN. A secret that every connection must prove it knows. Default: none.
  std::string token{};

  /// ROLLCALL_TRANSPORT. What carries this worker's calls: "shm", "tcp", "capnp", or the default, "auto",
  /// which takes the first of those that works for each peer.
  std::string transport{};

  /// A store to meet in, in place of master_endpoint.
  std::shared_ptr<Store> store{};

  /// ROLLCALL_RUN_ID. Keeps apart jobs that use one store at the same time. Default: the launcher's.
  std::string run_id{};

  /// ROLLCALL_HANDLER_THREADS. How many handlers and continuations may run at once. Threads start only when
  /// they are needed. Default: 64, or the number of cores if that is more.
  std::optional<int> handler_threads{};

  /// ROLLCALL_MAX_BLOCKED_THREADS. How many more may wait in nested calls. Beyond that, a call made by a
  /// handler or continuation fails as `overloaded`. Default: 256.
  std::optional<int> max_blocked_threads{};

  /// ROLLCALL_MAX_CALL_BYTES. The limit on the arguments, and on the result, of one call. Default: 16 GiB.
  std::optional<std::uint64_t> max_call_bytes{};

  /// ROLLCALL_WINDOW_BYTES. The limit on unanswered calls to one peer. Each call counts 2 KiB more than its
  /// arguments, and small and large calls have a window each. It also bounds the unsent replies to one peer.
  /// Default: 128 MiB.
  std::optional<std::uint64_t> window_bytes{};

  /// ROLLCALL_MAX_QUEUED_BYTES. The limit on the arguments, from all peers together, that wait here for a
  /// handler or for an object's turn. Further calls stay with their callers. Default: 1 GiB.
  std::optional<std::uint64_t> max_queued_bytes{};

  /// ROLLCALL_ELASTIC. Whether workers may be replaced, be added and leave while the job runs. All workers
  /// must agree on it. With it, a process that has a master or a store but no rank joins a running job.
  /// Default: off.
  std::optional<bool> elastic{};

  /// ROLLCALL_REJOIN_TIMEOUT. How long shutdown() waits, in an elastic job, for a lost founder to be
  /// replaced. Zero is not at all. Default: 60 s.
  std::optional<Duration> rejoin_timeout{};

  /// ROLLCALL_SPIN. The longest that a waiting thread polls before it sleeps. Zero is not at all. Default: up
  /// to 200 us while the thread's recent waits have been short, and not at all under a CPU quota of less than
  /// two cores.
  std::optional<Duration> spin{};

  /// ROLLCALL_TLS. Whether to encrypt every TCP connection between workers and to rollcall's store. It needs
  /// a token, and all processes must agree on it. Default: off.
  std::optional<bool> tls{};
};

struct ShutdownOptions {
  /// Return normally even if other workers were lost.
  bool allow_lost = false;
};

}  // namespace rollcall
