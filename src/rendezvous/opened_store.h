#pragma once

#include <rollcall/store.h>

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

namespace rollcall::detail {

using StoreDial = std::function<std::shared_ptr<Store>(Duration timeout, const std::stop_token& stop)>;

/// The result of rendezvous: the job's store, and what opening it has shown about this host's addresses.
struct OpenedStore {
  /// Sees only this run's keys.
  std::shared_ptr<Store> store;

  /// Whether this process runs the store's server, which then lives as long as `store`.
  bool hosts_store = false;

  /// Whether the server is expected to live in rank 0, so that losing the store means losing rank 0.
  bool master_hosts_store = false;

  /// The address on which a worker listens by default. It may be a wildcard.
  std::string listen_host;

  /// The address or name that other workers dial to reach this one.
  std::string advertised_host;

  /// Where the choice of address is open: the others that workers may try, with commas between them.
  std::string other_hosts{};

  /// Why workers may fail to come, if this process knows of a reason.
  std::string advice{};

  /// Used within rendezvous only: the store applies the run's key prefix itself, and needs no PrefixStore.
  bool is_prefixed = false;

  /// Set if `store` goes through a proxy that the job may outlive. It tries once to connect to the master
  /// itself, and throws as redial_store() does.
  StoreDial dial_master{};
};

}  // namespace rollcall::detail
