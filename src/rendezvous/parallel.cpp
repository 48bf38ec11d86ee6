#include "rendezvous/parallel.h"

#include <unistd.h>

#include <algorithm>
#include <optional>

#include "base/fork.h"
#include "base/log.h"
#include "base/retry.h"
#include "base/system.h"
#include "net/handshake.h"
#include "rendezvous/timings.h"
#include "store/proxy/proxy.h"

namespace rollcall::detail {
namespace {

// Hashed, because a socket's name is short. The token stays out of it, as every user can read that name.
std::string proxy_name(const Participant& self, const Endpoint& master) {
  const std::string job = concat(::getuid(), ' ', to_lower(master.to_string()), ' ', self.key_prefix);
  return "rollcall-proxy-" + to_hex(token_proof("", "proxy", job).substr(0, 16));
}

std::unique_ptr<StoreProxy> run_proxy_if_first(const std::string& name, const TcpStoreOptions& upstream) {
  try {
    return std::make_unique<StoreProxy>(name, upstream);
  } catch (const SystemError& error) {
    if (error.number() != EADDRINUSE) throw;
    return nullptr;
  }
}

struct ProxyHolder {
  std::unique_ptr<StoreProxy> proxy;
  std::shared_ptr<Store> own_client;
  bool is_elastic = false;
  ProcessTag process;

  // Waits a little, since the host's other workers may still have requests to make.
  ~ProxyHolder() {
    if (process.is_inherited()) {
      leak(proxy);
      return;
    }
    own_client.reset();
    if (!proxy->wait_until_unused(is_elastic ? kElasticProxyLingerTime : kProxyLingerTime) && !is_elastic) {
      log_warn("closing this host's proxy, though other workers still use it");
    }
  }
};

OpenedStore connect_to_proxy(const Participant& self, const Endpoint& master, const std::string& name,
                             TimePoint deadline, const std::stop_token& stop) {
  TcpStoreOptions options = store_options(self, master, deadline, stop);
  options.endpoint = "unix:" + name;
  const auto store = std::make_shared<TcpStore>(options);
  return opened_as_client(self, store, master.host, store->local_ip());
}

bool may_pass(const Error& error) {
  return error.code() == ErrorCode::timeout || error.code() == ErrorCode::unavailable;
}

// An elastic job may outlive a proxy that is frozen or has given the store up, and which keeps its name all
// the same. The proxy may also just be waiting for the master, so it gets another chance once the master
// answers.
std::optional<OpenedStore> get_past_proxy(const Participant& self, const Endpoint& master,
                                          const std::string& name, TimePoint deadline,
                                          const std::stop_token& stop) {
  std::optional<OpenedStore> opened;
  try {
    opened = probe_store(self, master, deadline, stop);
    opened = connect_to_proxy(self, master, name, std::min(deadline, deadline_after(kProxyPatience)), stop);
  } catch (const Error& error) {
    if (!may_pass(error)) throw;
    if (opened) log_info("dialling the master, as this host's proxy does not work: ", error.what());
  }
  return opened;
}

}  // namespace

OpenedStore join_proxy(const Participant& self, const Endpoint& master, const std::string& name,
                       TimePoint deadline, const std::stop_token& stop) {
  try {
    return connect_to_proxy(self, master, name, deadline, stop);
  } catch (const Error& error) {
    if (!self.is_elastic || error.code() != ErrorCode::unavailable) throw;
  }
  return join_store(self, master, deadline, stop);  // The proxy has given the store up, which may be back.
}

OpenedStore share_proxy(const Participant& self, const Endpoint& master, TimePoint deadline,
                        const std::stop_token& stop) {
  const std::string name = proxy_name(self, master);
  Retry retry(concat("the store at ", master.to_string()), deadline, stop);
  const TimePoint suspect_at = deadline_after(kProxyPatience);
  for (;;) {
    auto proxy = run_proxy_if_first(name, store_options(self, master, deadline, stop));
    try {
      if (!proxy)
        return connect_to_proxy(self, master, name,
                                std::min(deadline, deadline_after(kProxyElectionInterval)), stop);
      OpenedStore opened = connect_to_proxy(self, master, name, deadline, stop);
      const auto holder = std::make_shared<ProxyHolder>();
      holder->proxy = std::move(proxy);
      holder->is_elastic = self.is_elastic;
      holder->own_client = std::move(opened.store);
      opened.store = std::shared_ptr<Store>(holder, holder->own_client.get());
      return opened;
    } catch (const Error& error) {
      // A proxy, even this worker's own, may have connected to an earlier job's store just as that closed.
      if (!may_pass(error)) throw;
      if (self.is_elastic && !proxy &&
          (error.code() == ErrorCode::unavailable || Clock::now() >= suspect_at)) {
        if (auto opened = get_past_proxy(self, master, name, deadline, stop)) return std::move(*opened);
      }
      proxy.reset();
      retry.pause(error.what());
    }
  }
}

}  // namespace rollcall::detail
