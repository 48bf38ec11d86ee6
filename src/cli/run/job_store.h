#pragma once

#include <rollcall/store.h>

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "cli/run/elastic_news.h"
#include "cli/run/output_relay.h"
#include "rendezvous/participant.h"
#include "store/proxy/proxy.h"

namespace rollcall::detail {

/// An elastic node's connection to the job's store. Node 0 hosts that store, unless it runs elsewhere.
/// Methods block on the store and throw its errors. For one thread.
class JobStore {
 public:
  /// A stop request fails whatever this object is waiting for, now or later.
  JobStore(const Job& job, OutputRelay& output, std::stop_token stop);

  /// Hosts the store or connects to it, unless that has been done.
  void open(TimePoint deadline);

  /// Drops the connection, so that open() makes a new one. Not for the node that hosts the store.
  void close() { workers_ = nodes_ = whole_ = nullptr; }

  /// The keys of the workers' job, and those of node_keys.h for an elastic job. The store must be open.
  Store& of_workers() const { return *workers_; }
  Store& of_nodes() const { return *nodes_; }

  bool is_open() const { return whole_ != nullptr; }
  bool is_hosted_here() const { return server_ != nullptr; }

  /// The `run` that hosts the store, if one does.
  struct Host {
    std::string owner;
    bool is_elastic = false;
    bool is_closing = false;  ///< Only a fixed job says so here.
  };
  std::optional<Host> find_host() const;

  /// Call it once the job is known to be in this store. If a `run` hosts that, the job cannot outlive it:
  /// from here on a broken connection is mended within each request, and `unavailable` means that node 0 is
  /// lost.
  void settle();
  bool depends_on_node_zero() const { return depends_on_node_zero_; }

  /// For a store that runs elsewhere, and may come back: closes it, and says so once for each outage.
  void note_outage(const Error& error);
  void note_success();
  Duration outage() const;

  /// The store's part of a placement. It starts this host's proxy if the job needs one.
  Placement place_workers(bool rank_zero_hosts_store);

  /// The address by which other hosts most likely reach this one.
  const std::string& own_host() const { return own_host_; }

  /// As in Member.
  int token_tag() const;

 private:
  OpenedStore open_own_kind(TimePoint deadline);
  void use(std::shared_ptr<Store> whole, bool is_prefixed);

  const Job& job_;
  OutputRelay& output_;
  const std::stop_token stop_;
  Participant self_;
  Endpoint endpoint_ = job_.master;  // With the real port, if port 0 was asked for.

  std::string own_host_;
  bool offers_every_address_ = false;  // As in NodeConnection.
  std::shared_ptr<Store> server_;
  std::shared_ptr<Store> whole_;
  std::shared_ptr<Store> workers_;
  std::shared_ptr<Store> nodes_;
  std::optional<StoreProxy> proxy_;
  bool depends_on_node_zero_ = false;
  TimePoint failing_since_ = kNever;
};

/// The values of these keys, without waiting: a key that is missing gives "".
Store::Values peek_all(Store& store, const Store::Keys& keys);

/// Whether an error says that the store could not be reached.
bool is_outage(const Error& error);

/// The options that all nodes of an elastic job must agree on, as they are typed.
std::string elastic_settings(const Job& job);

}  // namespace rollcall::detail
