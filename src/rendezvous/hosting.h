#pragma once

#include <rollcall/store.h>

#include <optional>
#include <string>
#include <vector>

#include "net/endpoint.h"
#include "rendezvous/participant.h"

// Hosting rollcall's own TCP store, and connecting to it. Most URL schemes and launchers end up here.
namespace rollcall::detail {

TcpStoreOptions store_options(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                              const std::stop_token& stop);

/// Wraps a store that was reached by dialling `master_host` from `local_ip`, and chooses from those two the
/// addresses that this worker listens on and advertises.
OpenedStore opened_as_client(const Participant& self, std::shared_ptr<Store> store,
                             const std::string& master_host, const std::string& local_ip);

/// Runs the server. Sets the port if it was 0. Throws `unavailable` if it cannot listen.
OpenedStore host_store(const Participant& self, Endpoint& endpoint, const std::stop_token& stop);

/// Connects, retrying until the deadline.
OpenedStore join_store(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                       const std::stop_token& stop);

/// Tries once to connect, briefly.
OpenedStore probe_store(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                        const std::stop_token& stop);

/// Tries once to find, at any of the endpoints, the store that holds the key `marker`. Anything may listen at
/// a guessed or remembered address, which is why rank 0 sets such a key. Sets `reason` if there is none.
std::optional<OpenedStore> find_marked_store(const Participant& self, const std::vector<Endpoint>& endpoints,
                                             const std::string& marker, TimePoint deadline,
                                             const std::stop_token& stop, Error& reason);

/// Rank 0 hosts the store and the others connect. If the job's store is there already, rank 0 connects too.
OpenedStore open_store_at(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                          const std::stop_token& stop);

}  // namespace rollcall::detail
