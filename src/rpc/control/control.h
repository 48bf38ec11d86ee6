#pragma once

#include <memory>
#include <optional>

#include "rpc/agent/config.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/calls/links.h"
#include "rpc/job/liveness.h"

namespace rollcall::detail {

class Loop;
class Reporter;

/// The control plane, as the rest of the worker sees it: one kj loop that serves the worker's port, watches
/// peers and makes connections. Safe for any thread but that loop's, unless a member says otherwise.
class Control final : public Liveness, public Connector {
 public:
  /// All that is passed must outlive stop(). Throws `unavailable` if the system has no room for the loop.
  Control(const Config& config, Fd listener, Dispatcher& dispatcher, Losses& losses,
          const Reporter& reporter);
  ~Control();

  /// Starts the watch on peers. `links` must outlive stop().
  void start(std::shared_ptr<const Roster> roster, Links& links);

  /// Tells the watch of a loss. Also for the loop's thread.
  void note_loss(int rank);

  /// Blocks until rank 0 has answered a new ping or is lost.
  void check_master();

  /// Tells the workers below this one of the losses so far, so that they blame the same worker even if this
  /// one is gone a moment later. Rank 0 may add its own. Blocks briefly.
  void spread_losses(const std::optional<Loss>& farewell = {});

  /// Closes the port and every control connection, and joins the thread.
  void stop();

  void enter_generation(const std::string& generation) override;
  bool answers(const Member& master, Duration patience) override;
  void watch(const WorkerInfo& worker, bool known_alive,
             std::function<void(const std::string&)> on_lost) override;
  void end_watches() override;

  // Also for the loop's thread.
  void connect(std::shared_ptr<Link> link) override;
  void diagnose(std::shared_ptr<Link> link, const Error& cause) override;

 private:
  class Plane;

  const std::shared_ptr<Loop> loop_;
  Plane* plane_ = nullptr;  // The loop owns it, and destroys it as it stops.
};

}  // namespace rollcall::detail
