#include "cli/trace/timeline.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <limits>
#include <queue>

#include "base/system.h"
#include "base/text.h"
#include "cli/common/string_literal.h"
#include "cli/trace/clocks.h"

namespace rollcall::detail {
namespace {

constexpr int kTimelineVersion = 1;

// By TraceEvent::Kind.
constexpr std::array kCategories{"call", "handler", "collective", "wait", "loss", "latecomer"};

std::string microseconds(std::int64_t nanoseconds) {
  return concat(nanoseconds / 1000, '.', concat(1000 + nanoseconds % 1000).substr(1));
}

// A viewer needs the slices of one track to nest, and calls overlap freely. So each gets the first track of
// its kind that is free.
class Tracks {
 public:
  /// The spans must come in the order of their beginnings.
  int take(std::int64_t begin, std::int64_t end) {
    for (; !busy_.empty() && busy_.top().first < begin; busy_.pop()) free_.push(busy_.top().second);
    if (free_.empty()) free_.push(count_++);
    const int track = free_.top();
    free_.pop();
    busy_.emplace(end, track);
    return track;
  }

  int count() const { return count_; }

 private:
  template <class Item>
  using LowestFirst = std::priority_queue<Item, std::vector<Item>, std::greater<>>;

  LowestFirst<std::pair<std::int64_t, int>> busy_;  // When each is free again.
  LowestFirst<int> free_;
  int count_ = 0;
};

// Writes the events of one part, which the viewer shows as a process.
class PartWriter {
 public:
  PartWriter(std::ostream& out, const TracePart& part, int process, std::int64_t offset)
      : out_(out), part_(part), process_(process), offset_(offset) {}

  void write() {
    write_metadata("process_name", 0, "name",
                   string_literal(concat(
                       part_.title, part_.has_dropped_events() ? "; its earliest events are dropped" : "")));
    write_metadata("process_sort_index", 0, "sort_index", concat(process_));
    for (const TraceSpan& span : part_.read_spans()) {
      span.kind < TraceEvent::Kind::loss ? write_slice(span) : write_instant(span);
    }
    for (std::size_t kind = 0; kind < tracks_.size(); ++kind) {
      for (int track = 0; track < tracks_[kind].count(); ++track) {
        write_metadata(
            "thread_name", thread_of(kind, track), "name",
            string_literal(concat(kCategories[kind], "s", track == 0 ? "" : concat(" (", track + 1, ')'))));
      }
    }
  }

 private:
  static std::size_t thread_of(std::size_t kind, int track) { return (kind + 1) * 10'000'000 + track; }

  std::ostream& start_event(char phase, std::size_t thread, const std::string& name) {
    return out_ << ",\n{\"ph\":\"" << phase << "\",\"pid\":" << process_ << ",\"tid\":" << thread
                << ",\"name\":" << string_literal(name);
  }

  void write_metadata(const char* name, std::size_t thread, const char* field, const std::string& value) {
    start_event('M', thread, name) << R"(,"args":{")" << field << "\":" << value << "}}";
  }

  std::ostream& start_timed_event(char phase, std::size_t thread, const TraceSpan& span,
                                  const char* category) {
    return start_event(phase, thread, span.name)
           << R"(,"cat":")" << category << R"(","ts":)" << microseconds(span.begin + offset_);
  }

  void write_instant(const TraceSpan& span) {
    start_timed_event('i', 0, span, kCategories[static_cast<std::size_t>(span.kind)])
        << R"(,"s":"p","args":{"rank":)" << span.peer << "}}";
  }

  void write_slice(const TraceSpan& span) {
    constexpr std::array kOutcomes{"succeeded", "failed", "unfinished"};
    const auto kind = static_cast<std::size_t>(span.kind);
    const std::int64_t length = std::max<std::int64_t>(span.end - span.begin, 1);
    const std::size_t thread = thread_of(kind, tracks_[kind].take(span.begin, span.begin + length));
    const bool is_call = span.kind == TraceEvent::Kind::call;

    start_timed_event('X', thread, span, kCategories[kind])
        << ",\"dur\":" << microseconds(length) << R"(,"args":{"outcome":")"
        << kOutcomes[static_cast<std::size_t>(span.outcome)] << '"';
    if (span.kind <= TraceEvent::Kind::handler) {
      out_ << (is_call ? ",\"callee\":" : ",\"caller\":") << span.peer
           << (is_call ? ",\"credit_wait_us\":" : ",\"queue_us\":")
           << microseconds(std::max<std::int64_t>(span.waited, 0));
    }
    out_ << "}}";

    // An arrow leads from the slice in which its start lies to the one in which its finish does.
    const std::string call = span.has_begin ? identify_call(part_, span) : "";
    if (call.empty()) return;
    constexpr std::uint64_t kExactInJson = (std::uint64_t{1} << 53) - 1;
    start_timed_event(is_call ? 's' : 'f', thread, span, "rpc")
        << ",\"id\":" << (std::hash<std::string>()(call) & kExactInJson) << (is_call ? "}" : R"(,"bp":"e"})");
  }

  std::ostream& out_;
  const TracePart& part_;
  const int process_;
  const std::int64_t offset_;
  std::array<Tracks, static_cast<std::size_t>(TraceEvent::Kind::loss)> tracks_;
};

void write_parts(std::ostream& out, const std::vector<TracePart>& parts) {
  const std::map<std::string, std::int64_t> offsets = align_clocks(parts);
  std::int64_t origin = std::numeric_limits<std::int64_t>::max();
  for (const TracePart& part : parts) origin = std::min(origin, part.first_time + offsets.at(part.clock));
  out << R"({"displayTimeUnit":"ns","traceEvents":[)" << '\n'
      << R"({"ph":"M","pid":1,"tid":0,"name":"rollcall","args":{"version":)" << kTimelineVersion
      << R"(,"start_unix_ns":")" << origin << "\"}}";
  int process = 0;
  for (const TracePart& part : parts)
    PartWriter(out, part, ++process, offsets.at(part.clock) - origin).write();
  out << "\n]}\n";
}

}  // namespace

void write_timeline(const std::vector<TracePart>& parts, const std::string& path) {
  // A device or a link, such as /dev/stdout, must not be replaced.
  std::error_code ignored;
  const auto existing = std::filesystem::symlink_status(path, ignored);
  const bool is_replaced = !exists(existing) || is_regular_file(existing);
  const std::string draft = is_replaced ? timeline_draft(path) : path;
  try {
    std::ofstream out(draft);
    if (out) write_parts(out, parts);
    out.close();
    if (!out || (is_replaced && std::rename(draft.c_str(), path.c_str()) != 0))
      throw SystemError(concat("cannot write ", quote(path)));
  } catch (const Error&) {
    if (is_replaced) ::unlink(draft.c_str());
    throw;
  }
}

std::string timeline_draft(const std::string& path) { return concat(path, '.', ::getpid()); }

std::string describe_timeline(const std::vector<TracePart>& parts, const std::string& path) {
  const auto full = std::ranges::count_if(parts, &TracePart::has_dropped_events);
  return concat("the timeline of ", parts.size(), parts.size() == 1 ? " worker" : " workers", " is in ",
                quote(path), "; open it in Perfetto",
                full == 0
                    ? ""
                    : concat(". Of ", full,
                             " it has only the latest events, as ROLLCALL_TRACE_BYTES has no room for more"));
}

}  // namespace rollcall::detail
