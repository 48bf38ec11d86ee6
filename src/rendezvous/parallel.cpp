#include "rendezvous/parallel.h"

#include <unistd.h>

#include <algorithm>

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

}  // namespace

OpenedStore join_proxy(const Participant& self, const Endpoint& master, const std::string& name,
                       TimePoint deadline, const std::stop_token& stop) {
  TcpStoreOptions options = store_options(self, master, deadline, stop);
  options.endpoint = "unix:" + name;
  const auto store = std::make_shared<TcpStore>(options);
  return opened_as_client(self, store, master.host, store->local_ip());
}

OpenedStore share_proxy(const Participant& self, const Endpoint& master, TimePoint deadline,
                        const std::stop_token& stop) {
  const std::string name = proxy_name(self, master);
  Retry retry(concat("the store at ", master.to_string()), deadline, stop);
  for (;;) {
    auto proxy = run_proxy_if_first(name, store_options(self, master, deadline, stop));
    try {
      if (!proxy)
        return join_proxy(self, master, name, std::min(deadline, deadline_after(kProxyElectionInterval)),
                          stop);
      OpenedStore opened = join_proxy(self, master, name, deadline, stop);
      const auto holder = std::make_shared<ProxyHolder>();
      holder->proxy = std::move(proxy);
      holder->is_elastic = self.is_elastic;
      holder->own_client = std::move(opened.store);
      opened.store = std::shared_ptr<Store>(holder, holder->own_client.get());
      return opened;
    } catch (const Error& error) {
      // A proxy, even this worker's own, may have connected to an earlier job's store just as that closed.
      if (error.code() != ErrorCode::timeout && error.code() != ErrorCode::unavailable) throw;
      proxy.reset();
      retry.pause(error.what());
    }
  }
}

}  // namespace rollcall::detail
