#include "cli/run/traced_job.h"

#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>

#include "base/text.h"
#include "cli/common/process_setup.h"
#include "cli/common/timings.h"
#include "cli/run/output_relay.h"
#include "cli/run/supervisor_inputs.h"
#include "cli/trace/timeline.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

std::string make_parts_folder(const Setting& file) {
  std::error_code ignored;
  if (file.value.ends_with('/') || std::filesystem::is_directory(file.value, ignored))
    file.reject("is a folder; name a file, such as trace.json");
  return std::filesystem::absolute(make_folder({file.name, file.value + ".parts"}));
}

}  // namespace

TracedJob::TracedJob(const Setting& file)
    : file_(file.value),
      folder_(make_parts_folder(file)),
      started_(std::chrono::system_clock::now().time_since_epoch().count()) {}

void TracedJob::finish(const Job& job, int status, int signals) {
  SupervisorInputs inputs(signals);
  OutputRelay output;  // A reader that has stalled must not keep this process from being stopped.

  // The merge may take minutes, or block in a write, so this thread stays free for signals.
  const Doorbell merged;
  std::thread merger = start_thread("rollcall-merge", [&] {
    output.say(merge(job));
    merged.ring();
  });
  while (!wait_until_ready(merged.fd(), POLLIN, Clock::now())) {
    const SupervisorInputs::Batch batch = inputs.wait({merged.fd()}, kNever);
    // A scheduler may repeat the signal that stopped the job, which should not cost the timeline.
    const bool is_new_stop =
        batch.signal != 0 && 128 + batch.signal != status && !is_only_passed_on(batch.signal);
    if (!is_new_stop && batch.reason_to_kill == nullptr) continue;
    if (are_parts_claimed_.test_and_set()) break;  // The timeline is whole, and the merge is about to end.
    output.say(
        concat("stopped while writing the timeline; the parts are kept, so you can run: ", merge_command()));
    wait_until_ready(output.finish(), POLLIN, deadline_after(kLastOutputTimeout));
    ::unlink(timeline_draft(file_).c_str());
    std::_Exit(128 + batch.signal);
  }
  merger.join();
  if (status < 128) inputs.wait_unless_stopped(output.finish());
}

std::string TracedJob::merge_command() const { return concat("rollcall trace -o ", file_, ' ', folder_); }

std::string TracedJob::merge(const Job& job) {
  const std::string by_hand = merge_command();
  std::string line = concat("this host's parts of the timeline are in ", quote(folder_),
                            "; with those of all hosts there, run: ", by_hand);
  try {
    std::vector<TracePart> parts;
    if (job.node_rank == 0 && !job.adds_workers) {
      parts = find_trace_parts({folder_});
      std::erase_if(parts, [this](const TracePart& part) {
        return part.last_time + part.header.wall_offset < started_;
      });
      if (parts.empty()) line = "there is no timeline, as no worker has called init_rpc";
    }
    if (!parts.empty()) {
      write_timeline(parts, file_);
      line = describe_timeline(parts, file_) + (job.nodes == 1
                                                    ? ""
                                                    : concat(". If the hosts do not share ", quote(folder_),
                                                             ", copy their parts there and run: ", by_hand));
    }
    if (job.nodes == 1 && !are_parts_claimed_.test_and_set()) {
      for (const TracePart& part : parts) ::unlink(part.path.c_str());
      ::rmdir(folder_.c_str());
    }
  } catch (const std::exception& error) {
    line = concat(error.what(), "; the parts are kept, so you can run: ", by_hand);
  }
  return line;
}

}  // namespace rollcall::detail
