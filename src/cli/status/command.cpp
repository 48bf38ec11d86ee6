#include "cli/status/command.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <thread>

#include "base/text.h"
#include "cli/common/process_setup.h"
#include "cli/common/token_server.h"
#include "cli/status/metrics_server.h"
#include "cli/status/view.h"

namespace rollcall::detail {
namespace {

// Takes snapshots of one job. If the store stops answering, it goes on with the last list of workers.
class JobInspector {
 public:
  explicit JobInspector(const StatusArguments& arguments) {
    if (arguments.worker.empty()) {
      master_ = choose_master(arguments.master);
    } else {
      worker_ = parse_endpoint({"--worker", arguments.worker});
    }
    access_.timeout = Setting{"--timeout", arguments.timeout}.as_duration();
    access_.credentials = find_credentials(master_, access_.timeout);
  }

  /// Returns nothing once the job has ended.
  std::optional<JobView> snapshot() {
    bool list_is_stale = false;
    try {
      listed_ = master_ ? list_from_store() : find_through_worker(worker_, access_);
    } catch (const Error& error) {
      if (!listed_) throw;
      list_is_stale = true;
      listed_->note = concat("the list of workers is an earlier one, as ", error.what());
      for (WorkerView& worker : listed_->workers) worker.has_arrived = false;
    }
    JobView job = *listed_;
    ask_workers(job, access_);
    const auto may_live = [](const WorkerView& worker) {
      return worker.answers() || worker.condition == WorkerView::Condition::silent;
    };
    if (list_is_stale && std::ranges::none_of(job.workers, may_live)) return std::nullopt;
    explain_waits(job);
    return job;
  }

 private:
  JobView list_from_store() const {
    try {
      return find_in_store(*master_, access_);
    } catch (const Error& error) {
      if (listed_ || error.code() != ErrorCode::timeout) throw;
      throw Error(error.code(), concat(error.what(),
                                       ". If the job is running and rank 0 hosts its store, then rank 0 is "
                                       "frozen or dead; --worker HOST:PORT starts from any other worker"));
    }
  }

  std::optional<Setting> master_;
  Endpoint worker_;
  Access access_{};
  std::optional<JobView> listed_;
};

// Returns whether it has stopped because the job has ended.
bool print_snapshots(JobInspector& inspector, const StatusArguments& arguments, Duration interval) {
  while (const std::optional<JobView> job = inspector.snapshot()) {
    if (arguments.json) {
      std::cout << as_json(*job);
    } else if (arguments.prometheus) {
      std::cout << as_prometheus(*job);
    } else {
      const bool redraws = arguments.watch && ::isatty(STDOUT_FILENO) != 0;
      std::cout << (redraws ? "\x1b[H\x1b[2J" : "") << as_text(*job, arguments.all);
    }
    if (arguments.watch && !arguments.json) std::cout << '\n';
    if (!std::cout.flush()) throw SystemError("cannot write the output");
    if (!arguments.watch) return false;
    std::this_thread::sleep_for(interval);
  }
  return true;
}

}  // namespace

int status_command(const StatusArguments& arguments) {
  const Setting interval{"--interval", arguments.interval};
  if (interval.as_duration() <= Duration(0)) interval.reject("must be more than 0");
  raise_descriptor_limit();
  JobInspector inspector(arguments);
  if (arguments.listen.empty()) {
    if (!print_snapshots(inspector, arguments, interval.as_duration())) return 0;
  } else {
    serve_metrics({"--listen", arguments.listen}, [&] {
      const std::optional<JobView> job = inspector.snapshot();
      return job ? std::optional(as_prometheus(*job)) : std::nullopt;
    });
  }
  std::cerr << "rollcall: the job has ended\n";
  return 0;
}

}  // namespace rollcall::detail
