#pragma once

#include <rollcall/worker_info.h>

#include <memory>
#include <optional>
#include <vector>

#include "membership/view.h"
#include "rpc/calls/links.h"

namespace rollcall::detail {

/// The latest process of each rank, lost or not, without the ranks that nobody has held.
inline std::vector<WorkerInfo> list_workers(const Roster& roster) {
  std::vector<WorkerInfo> workers = roster.workers();
  std::erase_if(workers, [](const WorkerInfo& worker) { return worker.name.empty(); });
  return workers;
}

/// All that the features which are built on calls, remote objects and collectives, see of the worker that
/// they run in: who is in the job, a way to call them, and threads. Safe for any thread once handlers can
/// run, even after the worker has left.
class LocalWorker : public std::enable_shared_from_this<LocalWorker> {
 public:
  virtual const WorkerInfo& self() const = 0;

  /// Who is in the job now. It takes a lock, so the path of a call uses links() instead. A view shows a loss
  /// before any call fails over it or any feature is told, and links() has each process that a view has.
  virtual std::shared_ptr<const View> view() const = 0;

  virtual Links& links() = 0;
  virtual const std::shared_ptr<Pool>& pool() const = 0;

  /// False once every worker has entered shutdown(), or this one is leaving. Only handlers and continuations
  /// may then start calls.
  virtual bool takes_new_work() const = 0;

  /// Starts one of the application's calls; with `wait`, also waits for it. With an `incarnation`, it fails
  /// as worker_lost if a later process has the target's rank by now. Throws unknown_worker or
  /// not_initialized.
  virtual std::shared_ptr<FutureState> call(const Target& target, const FunctionName& name,
                                            const Signature& signature, Payload&& arguments, bool wait,
                                            std::optional<int> incarnation) = 0;

 protected:
  ~LocalWorker() = default;
};

}  // namespace rollcall::detail
