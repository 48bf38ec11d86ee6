#include "rendezvous/hosting.h"

#include <poll.h>

#include <algorithm>

#include "base/text.h"
#include "net/socket.h"
#include "rendezvous/interfaces.h"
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

// Throws at once if nothing listens there. The store's own client would retry until the deadline.
void check_listening(const Endpoint& endpoint, TimePoint deadline) {
  const std::vector<Address> addresses = resolve(endpoint);
  for (const Address& address : addresses) {
    try {
      const Fd socket = start_connect(address);
      if (!wait_until_ready(socket.get(), POLLOUT, deadline)) {
        throw SystemError(concat("cannot connect to ", endpoint.to_string()), ETIMEDOUT);
      }
      return finish_connect(socket.get(), address);
    } catch (const SystemError&) {
      if (&address == &addresses.back()) throw;
    }
  }
}

OpenedStore host_or_join(const Participant& self, Endpoint endpoint, TimePoint deadline,
                         const std::stop_token& stop) {
  const bool is_here = is_this_host(endpoint.host);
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
  // The name may be that of a forwarder to this host, or may not resolve yet. So listen on every interface.
  if (is_shared_name(endpoint.host)) return host_store(self, endpoint, stop);
  throw Error(ErrorCode::unavailable,
              concat(self.role, " 0 cannot host the store at ", endpoint.to_string(),
                     ", which is not an address of this host; start it on that host or, behind a "
                     "forwarder, give it the master 0.0.0.0:",
                     endpoint.port));
}

}  // namespace

bool is_this_host(const std::string& host) { return own_address_of(host).has_value(); }

TcpStoreOptions store_options(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                              const std::stop_token& stop) {
  return {.endpoint = endpoint.to_string(),
          .token = self.token,
          .run_id = self.checks_run_id ? std::optional(self.run_id) : std::nullopt,
          .connect_timeout = timeout_until(deadline),
          .stop = stop,
          .silence_timeout = self.silence_timeout,
          .expected_clients = self.rank == 0 ? self.store_clients : 0};
}

OpenedStore opened_as_client(const Participant& self, std::shared_ptr<Store> store,
                             const std::string& master_host, const std::string& local_ip) {
  const auto local = numeric_address({local_ip, 0});
  if (local && local->is_loopback() && !self.single_host && is_shared_name(master_host)) {
    return {.store = std::move(store), .listen_host = kEveryInterface, .advertised_host = master_host};
  }
  return {.store = std::move(store), .listen_host = local_ip, .advertised_host = local_ip};
}

OpenedStore host_store(const Participant& self, Endpoint& endpoint, const std::stop_token& stop) {
  OpenedStore opened{.store = nullptr,
                     .hosts_store = true,
                     .master_hosts_store = true,
                     .listen_host = kEveryInterface,
                     .advertised_host = endpoint.host};
  const auto own = own_address_of(endpoint.host);
  if (own && (!own->is_loopback() || self.single_host || !is_shared_name(endpoint.host))) {
    opened.listen_host = own->endpoint().host;
    opened.advertised_host = own->is_wildcard() ? outward_address() : opened.listen_host;
  }
  TcpStoreOptions options = store_options(self, {opened.listen_host, endpoint.port}, kNever, stop);
  options.is_master = true;
  const auto store = std::make_shared<TcpStore>(options);
  endpoint.port = parse_endpoint({"the store's endpoint", store->endpoint()}).port;
  opened.store = store;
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
  check_listening(endpoint, deadline);
  return join_store(self, endpoint, deadline, stop);
}

OpenedStore open_store_at(const Participant& self, const Endpoint& endpoint, TimePoint deadline,
                          const std::stop_token& stop) {
  return self.rank == 0 ? host_or_join(self, endpoint, deadline, stop)
                        : join_store(self, endpoint, deadline, stop);
}

}  // namespace rollcall::detail
