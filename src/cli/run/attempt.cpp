#include "cli/run/attempt.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "cli/common/timings.h"
#include "cli/run/pass_on.h"
#include "cli/run/processes.h"
#include "cli/run/worker_launch.h"

namespace rollcall::detail {

Attempt::Attempt(const Job& job, NodeLayout layout, int number, OutputRelay& output, Stopper& stopper)
    : job_(job), layout_(std::move(layout)), number_(number), output_(output), stopper_(stopper) {}

void Attempt::start() {
  const std::string report_name = reports_.emplace().name();
  Variables variables{{"ROLLCALL_ATTEMPT", concat(number_)},
                      {"ROLLCALL_REPORT_SOCKET", report_name},
                      {"ROLLCALL_WORLD_SIZE", concat(layout_.world_size)},
                      {"WORLD_SIZE", concat(layout_.world_size)}};
  if (job_.is_nested) variables["ROLLCALL_ELASTIC"] = "";  // That was said of the outer job.
  if (!job_.workers_meet_elsewhere) {
    variables["ROLLCALL_MASTER"] = layout_.master_url;
    if (!job_.credentials.token.empty()) variables["ROLLCALL_TOKEN"] = job_.credentials.token;
  }
  for (int local_rank = 0; local_rank < job_.workers; ++local_rank) {
    const int rank = layout_.first_rank + local_rank;
    variables["RANK"] = variables["ROLLCALL_RANK"] = concat(rank);
    workers_.push_back({rank, launch_worker(job_, layout_, local_rank, variables, output_)});
    ++running_;
  }
}

std::string Attempt::name_of(const Worker& worker) const {
  return concat("rank ", worker.rank, " (", job_.nodes > 1 ? concat("host ", host_name(), ", ") : "", "pid ",
                worker.pid, ')');
}

const Attempt::Worker* Attempt::local_worker(int rank) const {
  const int index = rank - layout_.first_rank;
  return index >= 0 && index < static_cast<int>(workers_.size()) ? &workers_[index] : nullptr;
}

// Workers send "lost RANK" to `reports_`; see report_lost_rank(). Only the first report is read, so it does
// no harm that the socket drops later ones when it is full.
std::optional<int> Attempt::read_lost_rank() {
  constexpr std::string_view kStart = "lost ";
  const std::string report = reports_ ? reports_->receive().value_or("") : "";
  int rank = -1;
  if (!report.starts_with(kStart)) return std::nullopt;
  std::from_chars(report.data() + kStart.size(), report.data() + report.size(), rank);
  return rank >= 0 && rank < layout_.world_size ? std::optional(rank) : std::nullopt;
}

void Attempt::note_exit(pid_t pid, int wait_status) {
  const auto worker = std::find_if(workers_.begin(), workers_.end(),
                                   [&](const Worker& each) { return each.pid == pid && !each.wait_status; });
  if (worker == workers_.end()) return;
  worker->wait_status = wait_status;
  --running_;
  if (wait_status == 0 || stopping_) return;
  if (job_.keep_going) output_.say(concat(name_of(*worker), ' ', describe_exit(wait_status)));
  if (first_to_exit_) return;
  first_to_exit_ = *worker;
  lost_before_ = read_lost_rank();
  if (lost_before_ == worker->rank) lost_before_.reset();
  decide_at_ = lost_before_ ? deadline_after(kLostWorkerExitTimeout) : Clock::now();
}

std::optional<Failure> Attempt::take_first_failure() {
  if (decide_at_ == kNever) return std::nullopt;
  const Worker* lost = lost_before_ ? local_worker(*lost_before_) : nullptr;
  const bool cause_is_known = lost != nullptr && lost->wait_status;
  if (!cause_is_known && Clock::now() < decide_at_) return std::nullopt;
  decide_at_ = kNever;
  const auto failure_of = [this](const Worker& worker) {
    return Failure{shell_status(*worker.wait_status),
                   concat(name_of(worker), ' ', describe_exit(*worker.wait_status))};
  };
  if (cause_is_known && lost->wait_status != 0) return failure_of(*lost);
  Failure failure = failure_of(*first_to_exit_);
  if (lost_before_) {
    failure.text =
        concat(lost != nullptr ? name_of(*lost) : concat("rank ", *lost_before_),
               cause_is_known ? " exited without calling shutdown()" : " was lost to the other workers",
               ", and then ", failure.text);
  }
  return failure;
}

void Attempt::signal(int number) const {
  std::map<pid_t, std::string> running;
  for (const Worker& worker : workers_) {
    if (!worker.wait_status) running.emplace(worker.pid, name_of(worker));
  }
  pass_on(number, running, output_);
}

void Attempt::stop(int number) {
  stopping_ = true;
  decide_at_ = kNever;
  for (const Worker& worker : workers_) {
    if (!worker.wait_status) stopper_.stop(worker.pid, name_of(worker), number);
  }
  stopper_.stop_orphans(number);
}

bool Attempt::is_over() const { return running_ == 0 && decide_at_ == kNever; }

}  // namespace rollcall::detail
