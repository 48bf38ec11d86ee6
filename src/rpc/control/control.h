#pragma once

#include <rollcall/stats.h>

#include <functional>
#include <memory>

#include "membership/job_state.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/calls/links.h"
#include "rpc/control/blocking_effects.h"
#include "rpc/transports/connection_settings.h"

namespace rollcall::detail {

class Loop;

/// The control plane, as the rest of the worker sees it: one kj loop that serves the worker's port, runs the
/// membership machine and makes connections. Safe for any thread but that loop's, unless a member says
/// otherwise.
class Control final : public Connector {
 public:
  /// Both run on the loop's thread, and must not block.
  struct Callbacks {
    /// Gets each view, in order, before any request that the view ends has returned.
    std::function<void(const std::shared_ptr<const View>&)> on_view;
    std::function<Stats()> stats;
  };

  /// The dispatcher must outlive stop(). Throws `unavailable` if the system has no room for the loop.
  Control(ConnectionSettings connections, MembershipSettings membership, Fd listener, Dispatcher& dispatcher,
          Callbacks callbacks);
  ~Control();

  /// From the first `on_view`. The links must outlive stop().
  void set_links(Links& links);

  /// Gives membership its store, whose calls `lifetime` ends; or with an empty one, takes the store away.
  void use_store(const OpenedStore& opened, std::stop_token lifetime = {});

  /// Blocks until the machine has ended a request of the application, and throws its failure. The wait is
  /// listed as `awaited`. One thread at a time.
  void run_request(Event request, Awaited awaited);

  /// Ends the request that is running, if there is one, and every later one but `leave`.
  void abandon();

  /// Returns a function that says whether any worker can have passed this worker's next barrier. That
  /// function asks the store, and is safe for any thread at any time.
  std::function<bool()> watch_next_barrier();

  /// Closes the port and every control connection, joins the thread and lets go of the store.
  void stop();

  // Also for the loop's thread.
  void connect(Callee callee) override;
  void diagnose(Callee callee, const Error& cause) override;

 private:
  class Plane;

  void post(Event event);

  Pool& pool_;
  const std::shared_ptr<Loop> loop_;
  const std::shared_ptr<BlockingEffects> blocking_;
  Plane* plane_ = nullptr;  // The loop owns it, and destroys it as it stops.

  // The loop sets it during a request, and the thread whose turn it is reads it between requests.
  std::string next_release_key_;
};

}  // namespace rollcall::detail
