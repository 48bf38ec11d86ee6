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
#include "net/credentials.h"
#include "rendezvous/opened_store.h"
#include "rendezvous/timings.h"

// The entry to rendezvous. It works out a process's rank and where the job's store is, from the caller's
// settings, the environment and the launcher, and then opens that store.
namespace rollcall::detail {

/// The settings that the caller gave. Those left empty come from ROLLCALL_* variables, or else the launcher.
struct RendezvousSettings {
  std::string master_endpoint{};
  std::optional<int> rank{};
  std::optional<int> world_size{};
  std::string token{};
  std::optional<Duration> join_timeout{};
  std::string run_id{};

  /// How long the store may stay silent before it counts as lost.
  Duration silence_timeout{30};

  /// A store that the application has opened. It is used instead of `master_endpoint`.
  std::shared_ptr<Store> store{};

  std::optional<bool> elastic{};
  std::optional<bool> tls{};
};

/// This process's place in its job, and how to reach the job's store.
struct RendezvousPlan {
  int rank = 0;  ///< -1 for a latecomer that the job will give a rank.
  int world_size = 1;
  bool is_elastic = false;
  std::string launcher;
  Credentials credentials;
  Duration join_timeout = kDefaultJoinTimeout;

  /// The run id from the settings, or else the launcher's. It may be empty.
  std::string run_id;

  /// Hosts the store or connects to it. It retries until the deadline, and logs now and then what it waits
  /// for. To start over, drop the previous result and call it again.
  std::function<OpenedStore(TimePoint deadline, std::stop_token stop)> open;
};

/// Reads and checks the settings, without blocking. Throws invalid_argument, naming the setting and its
/// value.
RendezvousPlan plan_rendezvous(const RendezvousSettings& request);

/// Connects to a job's store from outside the job: it hosts nothing and ignores the launcher. The result sees
/// every key, or one run's if the URL has a run_id.
std::shared_ptr<Store> open_store_as_observer(const Setting& url, Duration timeout,
                                              const Credentials& credentials = Credentials::or_variables());

}  // namespace rollcall::detail
