#pragma once

#include <rollcall/store.h>

#include <functional>
#include <optional>
#include <string>

#include "net/endpoint.h"
#include "rendezvous/meeting.h"

// Hosting and reaching rollcall's own store, which most ways to meet come down to.
namespace rollcall::detail {

/// A process's settled place in its job.
struct Seat {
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
  bool names_run = true;
};

/// Opens the store. Unless the result says otherwise, the key prefix is still to be applied.
using Opener = std::function<Meeting(TimePoint deadline, const std::stop_token& stop)>;

TcpStoreOptions store_options(const Seat& seat, const Endpoint& endpoint, TimePoint deadline,
                              const std::stop_token& stop);

/// A meeting in a store that was reached by dialling `master_host` from `local_ip`.
Meeting meeting_as_client(const Seat& seat, std::shared_ptr<Store> store, const std::string& master_host,
                          const std::string& local_ip);

/// Runs the server. Sets the port if it was 0. Throws `unavailable` if it cannot listen.
Meeting host_store(const Seat& seat, Endpoint& endpoint, const std::stop_token& stop);

/// Connects, retrying until the deadline.
Meeting join_store(const Seat& seat, const Endpoint& endpoint, TimePoint deadline,
                   const std::stop_token& stop);

/// One brief try to connect.
Meeting probe_store(const Seat& seat, const Endpoint& endpoint, TimePoint deadline,
                    const std::stop_token& stop);

/// Rank 0 hosts and the others join. A rank 0 that finds the job's store already there joins too.
Meeting meet_at(const Seat& seat, const Endpoint& endpoint, TimePoint deadline, const std::stop_token& stop);

/// Whether this host has the address that the name resolves to, loopback included.
bool is_this_host(const std::string& host);

}  // namespace rollcall::detail
