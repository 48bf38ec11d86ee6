#include "cli/run/event_log.h"

#include "cli/run/node_keys.h"
#include "cli/run/node_records.h"

namespace rollcall::detail {

// Claims the first free index.
void EventLog::post(const ClusterEvent& event) {
  const std::string text = encode_event(event.kind, event.failure);
  for (int index = next_index_; !store_.compare_set(node_keys::event(index), "", text).swapped;) ++index;
}

void EventLog::abort_unless_started(const std::string& reason) {
  store_.compare_set(node_keys::event(0), "", encode_event(ClusterEvent::Kind::aborted, {1, reason}));
}

std::optional<ClusterEvent> EventLog::await_next(TimePoint deadline, const std::stop_token& stop) {
  try {
    const std::string text = store_.get(node_keys::event(next_index_), timeout_until(deadline), stop);
    ++next_index_;
    return decode_event(text);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::timeout && error.code() != ErrorCode::cancelled) throw;
    return std::nullopt;
  }
}

}  // namespace rollcall::detail
