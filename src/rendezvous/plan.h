#pragma once

#include <rollcall/duration.h>
#include <rollcall/store.h>

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "base/clock.h"
#include "base/settings.h"

// What the RPC layer asks of rendezvous: who am I, and where does my job meet?
namespace rollcall::detail {

/// The fields that the caller gave. ROLLCALL_* variables and then the launcher fill in the rest.
struct RendezvousSettings {
  std::string master_endpoint{};
  std::optional<int> rank{};
  std::optional<int> world_size{};
  std::string token{};
  std::optional<Duration> join_timeout{};
  std::string run_id{};

  /// How long a silent store is believed to be alive.
  Duration silence_timeout{30};

  /// A store to meet in, in place of an endpoint.
  std::shared_ptr<Store> store{};
};

/// An open way to the job's store.
struct OpenedStore {
  /// Sees only this run's keys.
  std::shared_ptr<Store> store;

  /// Whether this process runs the store's server, which then lives as long as `store`.
  bool hosts_store = false;

  /// Whether the server is expected to live in rank 0, so that losing the store means losing rank 0.
  bool master_hosts_store = false;

  /// The host on which a worker listens by default, which may be a wildcard, and the one that others dial.
  std::string listen_host;
  std::string advertised_host;

  /// For rendezvous alone: whether the back end has applied the run's key prefix itself.
  bool is_prefixed = false;
};

struct RendezvousPlan {
  int rank = 0;
  int world_size = 1;
  std::string launcher;
  std::string token;
  Duration join_timeout{900};

  /// The explicit one, else the launcher's, else empty.
  std::string run_id;

  /// Hosts the store or connects to it, retrying until the deadline and saying now and then what it waits
  /// for. It may be called again after the last OpenedStore has been dropped, to start over.
  std::function<OpenedStore(TimePoint deadline, std::stop_token stop)> open;
};

/// Reads and checks the settings, without blocking. Throws invalid_argument, naming the setting and its
/// value.
RendezvousPlan plan_rendezvous(const RendezvousSettings& request);

/// Tells `rollcall run`, if it started this process, that a rank is lost, so that it blames that rank and not
/// the ones that fail in its wake. Call it before the loss shows to the application. Never blocks.
void report_lost_rank(int rank) noexcept;

/// Connects to a job's store from outside the job: it hosts nothing and ignores the launcher. The result sees
/// every key, or one run's if the URL has a run_id. `token` defaults to ROLLCALL_TOKEN.
std::shared_ptr<Store> open_store_as_observer(const Setting& url, Duration timeout, std::string token = {});

}  // namespace rollcall::detail
