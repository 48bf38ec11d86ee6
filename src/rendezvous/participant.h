#pragma once

#include <rollcall/duration.h>

#include <functional>
#include <stop_token>
#include <string>

#include "base/clock.h"
#include "net/credentials.h"
#include "rendezvous/opened_store.h"

namespace rollcall::detail {

/// The process that opens a job's store, once all its settings are resolved. It is a worker, a node of
/// `rollcall run`, or an observer such as `rollcall status`.
struct Participant {
  bool is_observer() const { return rank < 0 && !is_elastic; }

  /// -1 for an observer, which is no part of the job, and for a latecomer that the job will give a rank.
  int rank = 0;
  int world_size = 1;
  std::string run_id{};

  /// Keeps this attempt's keys apart from others in the same store. It may be empty.
  std::string key_prefix{};
  Credentials credentials{};
  Duration silence_timeout{30};

  /// Whether the job is known to have one host, so that it need not listen beyond loopback.
  bool single_host = false;

  /// Whether the job is known to have several hosts, so that loopback is no address to give to others.
  bool spans_hosts = false;

  /// Whether to offer all of this host's addresses, because nobody has chosen the network that the job uses.
  bool offers_every_address = false;

  /// How many connections the store must have room for, which rank 0 checks. 0 if it is not known.
  std::size_t store_clients = 0;

  /// The word before the number in messages: "rank" 0, or "node" 0.
  std::string role = "rank";

  /// Whether the run id is sent in the handshake. A store that a job hosts then refuses clients of other
  /// runs.
  bool checks_run_id = true;

  /// Whether it is a worker of an elastic job.
  bool is_elastic = false;
};

/// Opens the store. The caller applies the key prefix, unless the result has `is_prefixed` set.
using Opener = std::function<OpenedStore(TimePoint deadline, const std::stop_token& stop)>;

}  // namespace rollcall::detail
