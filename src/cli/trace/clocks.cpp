#include "cli/trace/clocks.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <numeric>

#include "base/text.h"

namespace rollcall::detail {
namespace {

// Of each part's calls with each peer, only the latest are compared, which bounds the memory.
constexpr int kCallsComparedPerPeer = 32;

// What may be added to the wall time of one clock to get that of another.
struct Skew {
  std::int64_t least = std::numeric_limits<std::int64_t>::min();
  std::int64_t most = std::numeric_limits<std::int64_t>::max();

  void narrow(std::int64_t new_least, std::int64_t new_most) {
    least = std::max(least, new_least);
    most = std::min(most, new_most);
  }

  std::int64_t best() const { return least <= 0 && most >= 0 ? 0 : std::midpoint(least, most); }
};

using Skews = std::map<std::string, std::map<std::string, Skew>>;  // By the clock to get, then the other.

Skews measure_skews(const std::vector<TracePart>& parts,
                    const std::map<std::string, std::int64_t>& wall_offsets) {
  struct CallEnd {
    const std::string* clock;
    std::int64_t first;  // When it was made, or when it arrived.
    std::int64_t last;
  };
  std::map<std::string, CallEnd> unmatched;
  Skews skews;
  for (const TracePart& part : parts) {
    const std::vector<TraceSpan> spans = part.read_spans();
    const std::int64_t offset = wall_offsets.at(part.clock);
    std::map<std::pair<TraceEvent::Kind, int>, int> taken;
    for (auto span = spans.rbegin(); span != spans.rend(); ++span) {
      if (!span->has_begin || span->outcome != TraceSpan::Outcome::succeeded) continue;
      if (++taken[{span->kind, span->peer}] > kCallsComparedPerPeer) continue;
      const std::string id = identify_call(part, *span);
      if (id.empty()) continue;
      const bool is_handler = span->kind == TraceEvent::Kind::handler;
      CallEnd callee{&part.clock, span->begin + offset - (is_handler ? span->waited : 0), span->end + offset};
      const auto [other, is_first] = unmatched.emplace(id, callee);
      if (is_first) continue;
      CallEnd caller = unmatched.extract(other).mapped();
      if (!is_handler) std::swap(caller, callee);
      skews[*caller.clock][*callee.clock].narrow(caller.first - callee.first, caller.last - callee.last);
      skews[*callee.clock][*caller.clock].narrow(callee.last - caller.last, callee.first - caller.first);
    }
  }
  return skews;
}

}  // namespace

std::string identify_call(const TracePart& part, const TraceSpan& span) {
  if (span.kind > TraceEvent::Kind::handler || span.peer < 0) return "";
  std::string caller = concat(part.header.rank, '.', part.header.incarnation);
  std::string callee = concat(span.peer, '.', span.peer_incarnation);
  if (span.kind == TraceEvent::Kind::handler) caller.swap(callee);
  return concat(part.job, '/', caller, '/', callee, '/', span.id);
}

std::map<std::string, std::int64_t> align_clocks(const std::vector<TracePart>& parts) {
  std::map<std::string, std::int64_t> wall_offsets;
  for (const TracePart& part : parts) wall_offsets.emplace(part.clock, part.header.wall_offset);
  if (wall_offsets.size() == 1) return wall_offsets;

  Skews skews = measure_skews(parts, wall_offsets);
  std::map<std::string, std::int64_t> corrections;
  for (const TracePart& part : parts) {
    if (!corrections.emplace(part.clock, 0).second) continue;
    for (std::deque<std::string> known{part.clock}; !known.empty(); known.pop_front()) {
      const std::int64_t base = corrections.at(known.front());
      for (auto [clock, skew] : skews[known.front()]) {
        skew = {skew.least + base, skew.most + base};
        if (corrections.emplace(clock, skew.best()).second) known.push_back(clock);
      }
    }
  }
  for (auto& [clock, offset] : wall_offsets) offset += corrections.at(clock);
  return wall_offsets;
}

}  // namespace rollcall::detail
