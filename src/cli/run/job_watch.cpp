#include "cli/run/job_watch.h"

#include <poll.h>

#include <algorithm>

#include "base/log.h"
#include "cli/common/timings.h"
#include "membership/keys.h"
#include "net/socket.h"
#include "store/core/rules.h"

namespace rollcall::detail {

void JobWatch::refresh() {
  Store& store = store_.of_workers();
  const JobKeys keys(job_ ? job_->announcement.generation : "");
  try {
    Store::Values marks = peek_all(store, {JobKeys::kMaster});
    if (view() && store.check({keys.head()})) marks.push_back(store.get(keys.head(), kLogPeekTimeout));
    // The head does not change when the founders' table is written.
    const bool lacks_table = job() != nullptr && !job()->view;
    if (marks == marks_ && !lacks_table) return;
    // No job deletes its announcement. A store that has lost it says nothing about the workers.
    if (std::optional<StoredJob> stored = read_stored_job(store)) job_ = std::move(stored);
    marks_ = std::move(marks);
  } catch (const Error& error) {
    // A job that is ending deletes its keys at any moment. If the store has failed, the next request says so.
    if (!is_outage(error) || was_silent(error)) throw;
    log_debug("could not read the job's log: ", error.what());
  }
}

JobWatch::Answer JobWatch::probe(const WorkerInfo& worker) {
  try {
    const Address address = resolve({worker.ip, worker.port}).front();
    const Fd socket = start_connect(address);
    if (!wait_until_ready(socket.get(), POLLOUT, deadline_after(kMemberProbeTimeout))) return Answer::unknown;
    finish_connect(socket.get(), address);
    return Answer::accepted;
  } catch (const SystemError& error) {
    return error.number() == ECONNREFUSED ? Answer::refused : Answer::unknown;
  } catch (const Error&) {
    return Answer::unknown;
  }
}

JobWatch::Answer JobWatch::probe_members() const {
  const std::shared_ptr<const View> current = view();
  if (!current) return Answer::refused;
  // From the highest rank down, as added workers are the likeliest to outlive the others.
  const std::vector<int> ranks = current->living_ranks();
  for (auto rank = ranks.rbegin(); rank != ranks.rend(); ++rank) {
    if (const Answer answer = probe((*current->roster)[*rank]); answer != Answer::refused) return answer;
  }
  return Answer::refused;
}

bool JobWatch::is_being_founded() const {
  return job() != nullptr && !view() && probe(job()->announcement.info) != Answer::refused;
}

bool Confirmation::confirm(bool holds_now) {
  holds_since_ = holds_now ? std::min(holds_since_, Clock::now()) : kNever;
  return holds_now && Clock::now() - holds_since_ >= kConfirmationTime;
}

}  // namespace rollcall::detail
