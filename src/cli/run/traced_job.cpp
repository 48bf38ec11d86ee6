#include "cli/run/traced_job.h"

#include <unistd.h>

#include <chrono>
#include <filesystem>

#include "base/text.h"
#include "cli/common/process_setup.h"
#include "cli/trace/timeline.h"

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

std::string TracedJob::finish(const Job& job) const {
  const std::string by_hand = concat("rollcall trace -o ", file_, ' ', folder_);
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
    if (job.nodes == 1) {
      for (const TracePart& part : parts) ::unlink(part.path.c_str());
      ::rmdir(folder_.c_str());
    }
  } catch (const Error& error) {
    line = concat(error.what(), "; the parts are kept, so you can run: ", by_hand);
  }
  return line;
}

}  // namespace rollcall::detail
