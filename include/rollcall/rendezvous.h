#pragma once

#include <rollcall/duration.h>
#include <rollcall/launch_info.h>
#include <rollcall/store.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

namespace rollcall {

/// A process's place in a job, and the store that the job shares.
struct Rendezvous {
  /// Sees only this run's keys.
  std::shared_ptr<Store> store;

  /// As in LaunchInfo.
  int rank = 0;
  int world_size = 1;

  /// Empty if neither the settings nor the launcher give one.
  std::string run_id;

  /// Whether the store's server runs in this process. It then stops with the last copy of `store`, so keep
  /// one until the other ranks are done.
  bool hosts_store = false;
};

/// Finds the job's store without starting the RPC layer. Blocks until the store answers, but does not wait
/// for the other ranks.
///
///   env://                    ask the launcher
///   tcp://host:port           rank 0 hosts the store; with ?hosted=true somebody else does
///   parallel://host:port      the same, through one proxy per host
///   file:///shared/path       rank 0 hosts the store on a free port and leaves its address in that file
///   c10d://host:port          a store that PyTorch hosts
///   etcd://host:port/prefix   an etcd cluster; separate several members with commas
///
/// Each takes ?rank=R&world_size=N&run_id=ID&timeout=T. An argument beats the URL, which beats the ROLLCALL_*
/// variables, which beat the launcher's. Throws invalid_argument for a bad setting, `timeout` if no store
/// answers in time, `unauthenticated` for a wrong token, and `unavailable` if the port is taken.
Rendezvous rendezvous(std::string url, std::optional<int> rank = {}, std::optional<int> world_size = {});

/// What a handler is asked for, with every setting worked out.
struct RendezvousRequest {
  std::string url;

  /// What stands between "://" and "?", with %XX decoded.
  std::string location;

  /// The query, without rank, world_size, run_id and timeout.
  std::map<std::string, std::string> parameters;

  /// -1 for a process that has none yet, or is no worker.
  int rank = 0;
  int world_size = 1;
  std::string token;

  /// The handler should give up when this has passed, or when a stop is requested.
  Duration timeout = forever;
  std::stop_token stop;

  /// Whether the job encrypts its connections.
  bool tls = false;
};

/// Opens the store that a URL names. It runs on the joining thread, may block, and is called again if a join
/// starts over. The library adds the run's key prefix.
using RendezvousHandler = std::function<std::shared_ptr<Store>(const RendezvousRequest&)>;

/// Lets rendezvous() and init_rpc() accept "<scheme>://...", in any letter case. Throws invalid_argument if
/// the scheme is malformed or already known.
void register_rendezvous_handler(std::string scheme, RendezvousHandler handler);

}  // namespace rollcall
