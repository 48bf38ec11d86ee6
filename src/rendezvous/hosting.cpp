#include "rendezvous/hosting.h"

#include <poll.h>

#include <algorithm>

#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "net/socket.h"
#include "rendezvous/interfaces.h"
#include "rendezvous/port_probe.h"
#include "rendezvous/timings.h"

namespace rollcall::detail {
namespace {

constexpr const char* kEveryInterface = "::";

// Whether `host` is a name that other hosts use too. Such a name may resolve to loopback here and to a real
// address there: Debian maps a host's own name to 127.0.1.1.
bool is_shared_name(const std::string& host) {
  const std::string name = to_lower(host);
  return !numeric_address({host, 0}) && name != "localhost" && name != "localhost." &&
         !name.ends_with(".localhost") && name != "ip6-localhost";
}

// The address that `host` resolves to, if it is one of this host's. Only those can be bound.
std::optional<Address> own_address_of(const std::string& host) {
  try {
    return local_address(listen_on(Endpoint{host, 0}).get());
  } catch (const SystemError& error) {
    if (error.number() == EMFILE || error.number() == ENFILE) throw;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Whether `host` is a name for more than one address, loopback aside. Hosts may then differ in which they
// reach.
bool has_several_addresses(const std::string& host) try {
  if (!is_shared_name(host)) return false;
  const std::vector<Address> addresses = resolve({host, 0});
  return std::ranges::any_of(addresses, [&](const Address& address) {
    return !address.is_loopback() && !addresses[0].is_loopback() &&
           address.endpoint() != addresses[0].endpoint();
  });
} catch (const Error&) {
  return false;
}

// Listens on every interface, and offers `first`, then this host's addresses, then `last`. Both may be empty.
void offer_every_address(OpenedStore& opened, const std::string& first, const std::string& last = "") {
  std::vector<std::string> hosts = outward_addresses();
  std::erase(hosts, first);
  if (!first.empty()) hosts.insert(hosts.begin(), first);
  if (!last.empty()) hosts.push_back(last);
  opened.listen_host = kEveryInterface;
  opened.advertised_host = hosts.front();
  for (std::size_t i = 1; i < hosts.size(); ++i) opened.other_hosts += concat(i == 1 ? "" : ",", hosts[i]);
}

// Whether connections to `endpoint` arrive at that store, as they do through a forwarder.
bool leads_to(Store& store, const Participant& self, const Endpoint& endpoint, TimePoint deadline,
              const std::stop_token& stop) {
  const std::string marker = concat("rollcall.probe=", to_hex(random_bytes(8)));
  store.set(marker, "");
  Error reason(ErrorCode::unavailable, "");
  const bool is_found = find_marked_store(self, {endpoint}, marker, deadline, stop, reason).has_value();
  store.delete_key(marker);
  return is_found;
}

OpenedStore host_or_join(const Participant& self, Endpoint endpoint, TimePoint deadline,
                         const std::stop_token& stop) {
  const bool is_here = own_address_of(endpoint.host).has_value();
  std::string problem;
  if (is_here) {
    try {
      return host_store(self, endpoint, stop);
    } catch (const SystemError& error) {
      if (error.number() != EADDRINUSE && error.number() != EACCES) throw;
      problem = error.what();
    }
  }
  try {
    return probe_store(self, endpoint, deadline, stop);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    if (error.code() == ErrorCode::unauthenticated || error.code() == ErrorCode::join_conflict) {
      throw Error(error.code(), concat(self.role, " 0 cannot host the store at ", endpoint.to_string(),
                                       ", the port is taken by another job's store: ", error.what()));
    }
  }
  if (is_here) {
    throw Error(ErrorCode::unavailable, concat(self.role, " 0 cannot host the store: ", problem,
                                               "; give the job another master port"));
  }
  // A forwarder may lead here. A name is taken on trust, since it may not even resolve yet.
  OpenedStore opened = host_store(self, endpoint, stop);
  if (is_shared_name(endpoint.host) || leads_to(*opened.store, self, endpoint, deadline, stop)) return opened;
  throw Error(
      ErrorCode::unavailable,
      concat(
          self.role, " 0 cannot host the store at ", endpoint.to_string(),
          ", which is not an address of this host and does not lead here; start it on that host or, behind a "
          "forwarder that only other hosts can use, give it the master 0.0.0.0:",
          endpoint.port));
}

}  // namespace

TcpStoreOptions store_options(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                              const std::stop_token& stop) {
  return {.endpoint = endpoint.to_string(),
          .token = self.credentials.token,
          .run_id = self.checks_run_id ? std::optional(self.run_id) : std::nullopt,
          .connect_timeout = timeout_until(deadline),
          .stop = stop,
          .silence_timeout = self.silence_timeout,
          .expected_clients = self.rank == 0 ? self.store_clients : 0,
          .tls = self.credentials.tls};
}

OpenedStore opened_as_client(const Participant& self, std::shared_ptr<Store> store,
                             const std::string& master_host, const std::string& local_ip) {
  OpenedStore opened{.store = std::move(store), .listen_host = local_ip, .advertised_host = local_ip};
  if (self.single_host || self.is_observer()) return opened;
  const auto local = numeric_address({local_ip, 0});
  const auto master = numeric_address({master_host, 0});
  if (!local || !local->is_loopback()) {
    if (self.offers_every_address || has_several_addresses(master_host))
      offer_every_address(opened, local_ip);
  } else if (is_shared_name(master_host)) {
    offer_every_address(opened, master_host);
  } else if (self.spans_hosts || (master && master->is_wildcard())) {
    offer_every_address(opened, "");
  }
  return opened;
}

OpenedStore host_store(const Participant& self, Endpoint& endpoint, const std::stop_token& stop) {
  OpenedStore opened{.store = nullptr,
                     .hosts_store = true,
                     .master_hosts_store = true,
                     .listen_host = "",
                     .advertised_host = ""};
  const auto own = own_address_of(endpoint.host);
  if (!own) {
    // A forwarder may pass on the store's port alone, so its address comes last.
    offer_every_address(opened, "", endpoint.host);
  } else if (own->is_wildcard()) {
    offer_every_address(opened, "");
    opened.listen_host = own->endpoint().host;
  } else if (!self.single_host && own->is_loopback() && is_shared_name(endpoint.host)) {
    offer_every_address(opened, endpoint.host);
  } else if (!self.single_host && has_several_addresses(endpoint.host)) {
    offer_every_address(opened, own->endpoint().host);
  } else {
    opened.listen_host = opened.advertised_host = own->endpoint().host;
  }
  TcpStoreOptions options = store_options(self, {opened.listen_host, endpoint.port}, kNever, stop);
  options.is_master = true;
  const auto store = std::make_shared<TcpStore>(options);
  endpoint.port = parse_endpoint({"the store's endpoint", store->endpoint()}).port;
  opened.store = store;
  if (own && own->is_loopback() && opened.listen_host != kEveryInterface && !self.single_host &&
      self.world_size > 1) {
    opened.advice = concat("the store listens on loopback only (", store->endpoint(),
                           "), which no other host can reach; for a job on several hosts, give ", self.role,
                           " 0 the master's address that the others are given, or 0.0.0.0:", endpoint.port);
    if (self.spans_hosts) log_warn(opened.advice);
  }
  return opened;
}

OpenedStore join_store(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                       const std::stop_token& stop) {
  const auto store = std::make_shared<TcpStore>(store_options(self, endpoint, deadline, stop));
  OpenedStore opened = opened_as_client(self, store, endpoint.host, store->local_ip());
  opened.master_hosts_store = true;
  return opened;
}

OpenedStore probe_store(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                        const std::stop_token& stop) {
  deadline = std::min(deadline, deadline_after(kStoreProbeTimeout));
  // The store's own client would retry until the deadline if nothing listens there.
  PortProbe probe({endpoint});
  if (!probe.next_listening(deadline)) throw probe.failure();
  return join_store(self, endpoint, deadline, stop);
}

std::optional<OpenedStore> find_marked_store(const Participant& self, const std::vector<Endpoint>& endpoints,
                                             const std::string& marker, TimePoint deadline,
                                             const std::stop_token& stop, Error& reason) {
  const auto step_deadline = [&] { return std::min(deadline, deadline_after(kStoreProbeTimeout)); };
  PortProbe probe(endpoints);
  std::optional<Error> refusal;
  while (const std::optional<Endpoint> endpoint = probe.next_listening(step_deadline())) {
    try {
      OpenedStore opened = join_store(self, *endpoint, step_deadline(), stop);
      if (opened.store->check({marker})) return opened;
      refusal.emplace(ErrorCode::unavailable,
                      concat("the store at ", endpoint->to_string(), " is another job's"));
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      refusal = error;
    }
  }
  reason = refusal.value_or(probe.failure());
  return std::nullopt;
}

OpenedStore open_store_at(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                          const std::stop_token& stop) {
  return self.rank == 0 ? host_or_join(self, endpoint, deadline, stop)
                        : join_store(self, endpoint, deadline, stop);
}

}  // namespace rollcall::detail
