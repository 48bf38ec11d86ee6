#include "cli/run/elastic_records.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>

#include "base/settings.h"
#include "base/text.h"
#include "cli/run/node_records.h"

namespace rollcall::detail {
namespace {

constexpr int kAnyNumber = std::numeric_limits<int>::max();

template <class... Fields>
std::string as_lines(const Fields&... fields) {
  return (concat(fields, '\n') + ...);
}

// Two lines. No failure has the status 0.
std::string failure_lines(const std::optional<Failure>& failure) {
  return failure ? as_lines(failure->status, escape(failure->text)) : as_lines(0, "");
}

class LineReader {
 public:
  explicit LineReader(std::string_view text) : rest_(text) {}

  std::string text() {
    const std::string_view line = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(std::min(rest_.size(), line.size() + 1));
    return std::string(line);
  }

  int number(int highest) { return number_in(text(), highest); }
  bool flag() { return number(1) == 1; }

  template <class Enum>
  Enum choice(Enum last) {
    return static_cast<Enum>(number(static_cast<int>(last)));
  }

  std::optional<Failure> failure() {
    const Failure failure{number(255), text()};
    return failure.status != 0 ? std::optional(failure) : std::nullopt;
  }

 private:
  std::string_view rest_;
};

}  // namespace

std::string ElasticJobRecord::encode() const {
  return as_lines(id, nodes, settings, token_tag, last_to_enter, worker_counts, static_cast<int>(phase)) +
         failure_lines(failure);
}

ElasticJobRecord ElasticJobRecord::decode(std::string_view text) {
  LineReader read(text);
  return {.id = read.text(),
          .nodes = read.number(kMaxWorldSize),
          .settings = read.text(),
          .token_tag = read.number(kAnyNumber),
          .last_to_enter = read.text(),
          .worker_counts = read.text(),
          .phase = read.choice(Phase::aborted),
          .failure = read.failure()};
}

std::string ElasticNodeRecord::encode() const {
  const auto milliseconds =
      static_cast<int>(std::clamp<double>(std::round(peer_timeout.count() * 1000), 1, kAnyNumber));
  return as_lines(job_id, nonce, escape(owner), workers, milliseconds, heartbeat, static_cast<int>(presence),
                  static_cast<int>(has_retired), static_cast<int>(is_done)) +
         failure_lines(failure);
}

ElasticNodeRecord ElasticNodeRecord::decode(std::string_view text) {
  LineReader read(text);
  return {.job_id = read.text(),
          .nonce = read.text(),
          .owner = read.text(),
          .workers = read.number(kMaxWorldSize),
          .peer_timeout = std::chrono::milliseconds(read.number(kAnyNumber)),
          .heartbeat = read.number(kAnyNumber),
          .presence = read.choice(Presence::lost),
          .has_retired = read.flag(),
          .is_done = read.flag(),
          .failure = read.failure()};
}

}  // namespace rollcall::detail
