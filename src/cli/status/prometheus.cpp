// `rollcall status --prometheus`, in the text exposition format. docs/status.md lists the metrics.

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"
#include "cli/common/string_literal.h"
#include "cli/status/view.h"

namespace rollcall::detail {
namespace {

std::string literal(std::string_view text) { return string_literal(text); }

std::string literal(Duration time, int digits = 6) {
  std::array<char, 32> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), time.count(), std::chars_format::general, digits).ptr};
}

// A sum grows for days, and its rate needs the last digits.
struct Sum {
  Duration time;
};
std::string literal(Sum sum) { return literal(sum.time, 15); }

std::string literal(std::integral auto number) { return std::to_string(number); }

// Collects samples by metric, because the format wants those of one metric together, for all workers.
class Exposition {
 public:
  struct Metric {
    const char* name;
    const char* type;
    const char* help;
  };

  template <class Value>
  void add(const Metric& metric, const std::string& labels, Value value, const char* suffix = "") {
    auto family = std::ranges::find(families_, std::string_view(metric.name), &Family::first);
    if (family == families_.end()) {
      family = families_.emplace(family, metric.name,
                                 concat("# HELP rollcall_", metric.name, ' ', metric.help,
                                        "\n# TYPE rollcall_", metric.name, ' ', metric.type, '\n'));
    }
    family->second += concat("rollcall_", metric.name, suffix, labels.empty() ? "" : '{' + labels + '}', ' ',
                             literal(value), '\n');
  }

  void add_histogram(const char* name, const char* help, const std::string& labels,
                     const FunctionStats::Times& times) {
    if (times.buckets.empty()) return;
    const Metric metric{name, "histogram", help};
    for (std::size_t i = 0; i < times.buckets.size(); ++i) {
      add(metric, concat(labels, ",le=\"", literal(Duration(FunctionStats::Times::kBounds[i])), '"'),
          times.buckets[i], "_bucket");
    }
    add(metric, labels + ",le=\"+Inf\"", times.count, "_bucket");
    add(metric, labels, Sum{times.sum}, "_sum");
    add(metric, labels, times.count, "_count");
  }

  std::string text() const {
    std::string text;
    for (const Family& family : families_) text += family.second;
    return text;
  }

 private:
  using Family = std::pair<std::string_view, std::string>;
  std::vector<Family> families_;
};

void expose(Exposition& out, const std::string& worker, const FunctionStats& function) {
  const std::string labels = concat(worker, ",function=", literal(function.name));
  out.add({"calls_total", "counter", "Calls that the worker has started to run."}, labels, function.calls);
  out.add({"calls_running", "gauge", "Calls without a result yet."}, labels, function.running);
  out.add({"call_errors_total", "counter", "Calls that ended in a failure."}, labels, function.errors);
  out.add({"argument_bytes_total", "counter", "Bytes of arguments."}, labels, function.argument_bytes);
  out.add({"result_bytes_total", "counter", "Bytes of results."}, labels, function.result_bytes);
  out.add({"calls_queued", "gauge", "Calls that wait for a thread or for their object's turn."}, labels,
          function.queued);
  out.add_histogram("queue_duration_seconds", "From a call's arrival to the start of its handler.", labels,
                    function.queue_time);
  out.add_histogram("handler_duration_seconds", "From the start of a handler to its result.", labels,
                    function.handler_time);
  if (function.p99 == Duration(0)) return;
  const Exposition::Metric time{"handler_seconds", "summary", "From the start of a handler to its result."};
  out.add(time, labels + ",quantile=\"0.5\"", function.p50);
  out.add(time, labels + ",quantile=\"0.99\"", function.p99);
}

void expose(Exposition& out, const std::string& worker, const Stats::CalledFunction& function) {
  const std::string labels = concat(worker, ",function=", literal(function.name));
  out.add_histogram("call_duration_seconds", "From making a call to its outcome, on the caller.", labels,
                    function.latency);
  out.add_histogram("credit_wait_seconds", "The part of a call for which the callee had no room for it.",
                    labels, function.credit_wait);
}

void expose(Exposition& out, const std::string& worker, const PeerStats& peer) {
  const std::string labels = concat(worker, ",peer=\"", peer.rank, '"');
  out.add({"peer_calls_total", "counter", "Calls that the worker has made to a peer."}, labels, peer.calls);
  out.add({"peer_errors_total", "counter", "Calls to a peer that failed."}, labels, peer.errors);
  out.add({"peer_calls_in_flight", "gauge", "Unanswered calls to a peer."}, labels, peer.in_flight);
  out.add({"peer_oldest_call_seconds", "gauge", "The age of the oldest of those."}, labels, peer.oldest_age);
}

}  // namespace

std::string as_prometheus(const JobView& job) {
  Exposition out;
  out.add({"world_size", "gauge", "The workers that the job should have."}, "", job.workers.size());
  out.add({"empty_places", "gauge", "Ranks of an elastic job whose workers have gone."}, "",
          job.empty_places().size());
  for (const WorkerView& worker : job.workers) {
    if (worker.is_unused()) continue;
    const std::string labels = concat("rank=\"", worker.info.rank, "\",worker=", literal(worker.info.name));
    out.add({"worker_up", "gauge", "Whether the worker answers and is not lost."}, labels,
            worker.answers() ? 1 : 0);
    out.add({"worker_state", "gauge", "1, with the worker's state as a label."},
            concat(labels, ",state=", literal(worker.state())), 1);
    out.add({"worker_is_leader", "gauge", "Whether the worker leads the job."}, labels,
            worker.info.rank == job.leader ? 1 : 0);
    if (worker.incarnation >= 0) {
      out.add({"worker_incarnation", "gauge", "How many processes held the rank before this one."}, labels,
              worker.incarnation);
    }
    if (!worker.answers()) continue;
    out.add({"worker_state_seconds", "gauge", "How long it has been in that state."}, labels,
            worker.stats.time_in_state);
    int blocked = 0;
    int regrouping = 0;
    for (const Stats::Wait& wait : worker.stats.waits) {
      blocked += wait.threads;
      if (wait.kind == "regroup") regrouping += wait.threads;
    }
    out.add({"regrouping_threads", "gauge", "Threads that wait in regroup()."}, labels, regrouping);
    out.add({"blocked_threads", "gauge", "Threads that wait in the library."}, labels, blocked);
    out.add({"open_streams", "gauge", "Streams that the worker produces or consumes."}, labels,
            worker.stats.open_streams);
    out.add({"unobserved_failures_total", "counter", "Failed futures that were dropped unread."}, labels,
            worker.stats.unobserved_failures);
    for (const FunctionStats& function : worker.stats.functions) expose(out, labels, function);
    for (const Stats::CalledFunction& function : worker.stats.called) expose(out, labels, function);
    for (const PeerStats& peer : worker.stats.peers) expose(out, labels, peer);
  }
  return out.text();
}

}  // namespace rollcall::detail
