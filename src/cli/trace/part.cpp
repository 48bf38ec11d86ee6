#include "cli/trace/part.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "base/log.h"
#include "base/system.h"

namespace rollcall::detail {
namespace {

// Far beyond any real time, and low enough that no sum of a few overflows.
constexpr std::int64_t kLatestTraceTime = std::int64_t{1} << 61;

bool is_plausible(std::int64_t time) { return time > -kLatestTraceTime && time < kLatestTraceTime; }

std::string text_in(std::span<const char> field) { return {field.begin(), std::ranges::find(field, '\0')}; }

[[noreturn]] void reject_part(const std::string& path, std::string_view problem) {
  throw Error(ErrorCode::invalid_argument, concat("the trace part ", quote(path), ' ', problem));
}

// As many whole items as the file has from there on, up to `count`.
template <class Item>
std::vector<Item> read_items(const std::string& path, std::uint64_t offset, std::uint64_t count) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) throw SystemError(concat("cannot open ", quote(path)));
  const auto size = static_cast<std::uint64_t>(std::max<std::streamoff>(file.tellg(), 0));
  std::vector<Item> items(size > offset ? std::min(count, (size - offset) / sizeof(Item)) : 0);
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(items.data()), static_cast<std::streamsize>(items.size() * sizeof(Item)));
  if (!file && !items.empty()) throw SystemError(concat("cannot read ", quote(path)));
  return items;
}

// Oldest first.
std::vector<TraceEvent> read_events(const TracePart& part) {
  const auto [count, capacity] = std::pair(part.header.count, part.header.capacity);
  std::vector<TraceEvent> events =
      read_items<TraceEvent>(part.path, kTraceRingOffset, std::min(count, capacity));
  if (events.size() != std::min(count, capacity)) reject_part(part.path, "has been cut short");
  if (part.has_dropped_events()) {
    std::rotate(events.begin(), events.begin() + static_cast<std::ptrdiff_t>(count % capacity), events.end());
    events.erase(events.begin());  // The worker may have been killed while it was overwriting this one.
  }
  // A host that has crashed may have written only some of the file's pages.
  std::erase_if(events, [](const TraceEvent& event) {
    return event.time == 0 || !is_plausible(event.time) || !is_plausible(event.waited) ||
           event.name >= kTraceNameBytes || event.kind > TraceEvent::Kind::latecomer;
  });
  return events;
}

}  // namespace

TracePart::TracePart(std::string file) : path(std::move(file)) {
  const std::vector<TraceHeader> headers = read_items<TraceHeader>(path, 0, 1);
  if (headers.empty() || text_in(headers[0].magic) != kTraceMagic)
    reject_part(path, "is not one that a worker has written");
  header = headers[0];
  if (header.version != kTraceVersion)
    reject_part(path, concat("has version ", header.version, ", which this build cannot read"));
  if (header.capacity == 0 || !is_plausible(header.wall_offset)) reject_part(path, "is damaged");
  job = text_in(header.job);
  clock = text_in(header.clock);
  title = concat(header.rank < 0 ? "a latecomer" : describe_worker(text_in(header.worker), header.rank),
                 header.incarnation > 0 ? concat(", incarnation ", header.incarnation) : "", ", pid ",
                 header.pid, " on ", text_in(header.host));
  const std::vector<TraceEvent> events = read_events(*this);
  if (events.empty()) return;
  first_time = std::ranges::min(events, {}, &TraceEvent::time).time;
  last_time = std::ranges::max(events, {}, &TraceEvent::time).time;
}

std::vector<TraceSpan> TracePart::read_spans() const {
  using Edge = TraceEvent::Edge;
  const std::vector<char> names = read_items<char>(path, sizeof(TraceHeader), kTraceNameBytes);
  std::vector<TraceSpan> spans;
  std::map<std::tuple<TraceEvent::Kind, int, int, std::uint64_t>, std::size_t> open;
  for (const TraceEvent& event : read_events(*this)) {
    const std::tuple key(event.kind, event.peer, event.peer_incarnation, event.id);
    const bool is_end = event.edge == Edge::end || event.edge == Edge::failure;
    const auto begun = is_end ? open.extract(key) : decltype(open)::node_type();
    if (!begun) {
      spans.push_back({.kind = event.kind,
                       .name = text_in(std::span(names).subspan(event.name)),
                       .id = event.id,
                       .peer = event.peer,
                       .peer_incarnation = event.peer_incarnation,
                       .begin = is_end ? first_time : event.time,
                       .has_begin = !is_end});
    }
    TraceSpan& span = begun ? spans[begun.mapped()] : spans.back();
    span.waited = std::max(span.waited, event.waited);
    span.end = std::max(span.begin, event.edge == Edge::begin ? last_time : event.time);
    span.outcome = event.edge == Edge::begin     ? TraceSpan::Outcome::unfinished
                   : event.edge == Edge::failure ? TraceSpan::Outcome::failed
                                                 : TraceSpan::Outcome::succeeded;
    if (event.edge == Edge::begin) open[key] = spans.size() - 1;
  }
  std::ranges::stable_sort(spans, {}, &TraceSpan::begin);
  return spans;
}

std::vector<TracePart> find_trace_parts(const std::vector<std::string>& paths) {
  std::vector<TracePart> parts;
  std::set<std::filesystem::path> seen;
  const auto add = [&](const std::filesystem::path& file) {
    TracePart part(file);
    std::error_code ignored;
    if (part.last_time != 0 && seen.insert(weakly_canonical(file, ignored)).second)
      parts.push_back(std::move(part));
  };
  for (const std::string& path : paths) {
    std::error_code is_no_folder;
    for (const auto& entry : std::filesystem::directory_iterator(path, is_no_folder)) {
      try {
        if (entry.path().extension() == kTracePartEnding) add(entry.path());
      } catch (const Error& error) {
        log_warn(error.what(), "; leaving it out");
      }
    }
    if (is_no_folder) add(path);
  }
  std::ranges::sort(parts, {}, [](const TracePart& part) {
    return std::tie(part.header.rank, part.header.incarnation, part.first_time);
  });
  return parts;
}

}  // namespace rollcall::detail
