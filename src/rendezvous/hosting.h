#pragma once

#include <rollcall/store.h>

#include <functional>
#include <optional>
#include <string>

#include "net/endpoint.h"
#include "rendezvous/plan.h"

// Hosting and reaching rollcall's own store, which most ways to meet come down to.
namespace rollcall::detail {

/// A process's settled place in its job.
struct Participant {
  /// -1 for a visitor, which is no part of the job.
  int rank = 0;
  int world_size = 1;
  std::string run_id{};

  /// What keeps this attempt's keys apart from others in the same store. It may be empty.
  std::string key_prefix{};
  std::string token{};
  Duration silence_timeout{30};
  bool single_host = false;

  /// The connections that the store must have room for, which rank 0 checks. 0 if it is not known.
  std::size_t store_clients = 0;

  /// What messages call the thing that `rank` numbers.
  std::string role = "rank";

  /// Whether a store that another run hosts turns this process away, and this one's store those of other
  /// runs.
  bool checks_run_id = true;
};

/// Opens the store. Unless the result says otherwise, the key prefix is still to be applied.
using Opener = std::function<OpenedStore(TimePoint deadline, const std::stop_token& stop)>;

TcpStoreOptions store_options(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                              const std::stop_token& stop);

/// A meeting in a store that was reached by dialling `master_host` from `local_ip`.
OpenedStore opened_as_client(const Participant& self, std::shared_ptr<Store> store,
                             const std::string& master_host, const std::string& local_ip);

/// Runs the server. Sets the port if it was 0. Throws `unavailable` if it cannot listen.
OpenedStore host_store(const Participant& self, Endpoint& endpoint, const std::stop_token& stop);

/// Connects, retrying until the deadline.
OpenedStore join_store(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                       const std::stop_token& stop);

/// One brief try to connect.
OpenedStore probe_store(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                        const std::stop_token& stop);

/// Rank 0 hosts and the others join. A rank 0 that finds the job's store already there joins too.
OpenedStore open_store_at(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                          const std::stop_token& stop);

/// Whether this host has the address that the name resolves to, loopback included.
bool is_this_host(const std::string& host);

}  // namespace rollcall::detail
