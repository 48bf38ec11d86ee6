#pragma once

#include <rollcall/store.h>

#include <memory>
#include <string>

namespace rollcall::detail {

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

  /// Used within rendezvous only: the store applies the run's key prefix itself, and needs no PrefixStore.
  bool is_prefixed = false;
};

}  // namespace rollcall::detail
