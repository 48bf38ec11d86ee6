#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <set>

#include "base/text.h"
#include "cli/status/view.h"

namespace rollcall::detail {
namespace {

using Row = std::vector<std::string>;

constexpr std::size_t kMostRows = 20;
constexpr int kIncarnationColumn = 2;

std::string three_digits(double value, const char* unit) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), value < 999.5 ? "%.3g %s" : "%.0f %s", value, unit);
  return text.data();
}

std::string time_text(Duration time) {
  if (time <= Duration(0)) return "-";
  return time < Duration(1e-3) ? three_digits(time.count() * 1e6, "us") : format_duration(time);
}

std::string bytes_text(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return three_digits(value, kUnits[unit]);
}

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

// A title, and rows in columns. What workers have said is escaped here.
std::string section(std::string_view title, const Row& heading, std::vector<Row> rows, bool everything) {
  if (rows.empty()) return "";
  const std::size_t hidden = everything ? 0 : rows.size() - std::min(rows.size(), kMostRows);
  rows.resize(rows.size() - hidden);
  if (!heading.empty()) rows.insert(rows.begin(), heading);
  std::vector<std::size_t> widths(rows[0].size());
  for (Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = escape(row[i]);
      widths[i] = std::max(widths[i], width_of(row[i]));
    }
  }
  std::string text = concat('\n', title, '\n');
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] + 2 - width_of(row[i]), ' ');
    }
    text += concat("  ", trim(line), '\n');
  }
  return hidden == 0 ? text : concat(text, "  and ", hidden, " more; --all shows them\n");
}

std::vector<Row> wait_rows(const JobView& job) {
  std::vector<Row> rows;
  rows.reserve(job.waits.size());
  for (const Wait& wait : job.waits) {
    rows.push_back(
        {concat(job.describe(wait.waiters), wait.waiters.size() == 1 ? " waits" : " wait",
                wait.awaited.empty() ? "" : " for " + job.describe(wait.awaited), ' ', wait.place()),
         format_duration(wait.longest)});
  }
  if (rows.empty()) rows.push_back({"nobody"});
  return rows;
}

std::vector<Row> cause_rows(const JobView& job) {
  std::vector<Row> rows;
  rows.reserve(job.causes.size());
  for (const Cause& cause : job.causes) rows.push_back({job.describe(cause.ranks), cause.text});
  return rows;
}

std::vector<Row> worker_rows(const JobView& job, bool everything) {
  std::vector<const WorkerView*> workers;
  std::map<std::string_view, int> counts;
  for (const WorkerView& worker : job.workers) {
    if (worker.is_unused()) continue;
    workers.push_back(&worker);
    ++counts[worker.state()];
  }
  // Where not all are shown, those in the rarest states are of most interest.
  if (!everything && workers.size() > kMostRows) {
    std::ranges::stable_sort(workers, {}, [&](const WorkerView* worker) { return counts[worker->state()]; });
  }
  const auto or_dash = [](const std::string& text) { return text.empty() ? "-" : text; };
  std::vector<Row> rows;
  for (const WorkerView* const worker : workers) {
    std::set<std::string> kinds;
    std::string transports;
    for (const PeerStats& peer : worker->stats.peers) {
      if (peer.transport.empty() || !kinds.insert(peer.transport).second) continue;
      transports += concat(transports.empty() ? "" : ",", peer.transport);
    }
    rows.push_back({concat(worker->info.rank), or_dash(worker->info.name), or_dash(worker->address()),
                    or_dash(worker->host), worker->pid != 0 ? concat(worker->pid) : "-",
                    std::string(worker->state()), time_text(worker->stats.time_in_state), or_dash(transports),
                    worker->problem});
    if (job.is_elastic) {
      rows.back().insert(rows.back().begin() + kIncarnationColumn,
                         worker->incarnation < 0 ? "-" : concat(worker->incarnation));
    }
  }
  return rows;
}

Row worker_heading(const JobView& job) {
  Row heading{"RANK", "NAME", "ADDRESS", "HOST", "PID", "STATE", "FOR", "TRANSPORT", ""};
  if (job.is_elastic) heading.insert(heading.begin() + kIncarnationColumn, "INCARNATION");
  return heading;
}

std::vector<Row> elastic_rows(const JobView& job) {
  if (!job.is_elastic) return {};
  const std::vector<int> empty = job.empty_places();
  return {{"leader", job.describe({job.leader})},
          {"empty places", empty.empty() ? "none" : job.describe(empty)}};
}

template <class Key>
std::vector<Row> largest_first(std::vector<std::pair<Key, Row>> keyed) {
  std::ranges::stable_sort(keyed, std::greater(), &std::pair<Key, Row>::first);
  std::vector<Row> rows;
  rows.reserve(keyed.size());
  for (auto& [key, row] : keyed) rows.push_back(std::move(row));
  return rows;
}

std::vector<Row> function_rows(const JobView& job) {
  std::vector<std::pair<std::uint64_t, Row>> rows;
  for (const WorkerView& worker : job.workers) {
    for (const FunctionStats& function : worker.stats.functions) {
      if (function.calls == 0 && function.queued == 0) continue;
      rows.emplace_back(
          function.calls,
          Row{worker.info.name, function.name, concat(function.calls), concat(function.running),
              concat(function.errors), bytes_text(function.argument_bytes), bytes_text(function.result_bytes),
              time_text(function.p50), time_text(function.p99), concat(function.queued),
              time_text(function.queue_time.p50), time_text(function.queue_time.p99)});
    }
  }
  return largest_first(std::move(rows));
}

std::vector<Row> called_rows(const JobView& job) {
  std::vector<std::pair<Duration, Row>> rows;
  for (const WorkerView& worker : job.workers) {
    for (const auto& [name, latency, credit_wait] : worker.stats.called) {
      rows.emplace_back(latency.sum,
                        Row{worker.info.name, name, time_text(latency.p50), time_text(latency.p99),
                            time_text(credit_wait.p50), time_text(credit_wait.p99)});
    }
  }
  return largest_first(std::move(rows));
}

std::vector<Row> call_rows(const JobView& job) {
  std::vector<std::pair<Duration, Row>> rows;
  for (const WorkerView& worker : job.workers) {
    for (const CallInFlight& call : worker.stats.oldest_calls) {
      const std::string peer = call.peer < 0 ? "an outside client" : job.describe({call.peer});
      rows.emplace_back(call.age, Row{format_duration(call.age), worker.info.name, call.function,
                                      std::string(to_string(call.stage)),
                                      concat(call.is_incoming() ? "from " : "to ", peer)});
    }
  }
  return largest_first(std::move(rows));
}

std::vector<Row> stream_rows(const JobView& job) {
  std::vector<std::pair<Duration, Row>> rows;
  for (const WorkerView& worker : job.workers) {
    for (const Stats::OpenStream& stream : worker.stats.oldest_streams) {
      rows.emplace_back(stream.age,
                        Row{format_duration(stream.age), worker.info.name, stream.function,
                            concat(stream.items), stream.awaits_producer ? "producer" : "consumer",
                            concat(stream.is_producer ? "to " : "from ", job.describe({stream.peer}))});
    }
  }
  return largest_first(std::move(rows));
}

std::vector<Row> blocked_rows(const JobView& job) {
  std::vector<std::pair<Duration, Row>> rows;
  for (const WorkerView& worker : job.workers) {
    for (const Stats::Wait& wait : worker.stats.waits) {
      rows.emplace_back(wait.age,
                        Row{format_duration(wait.age), worker.info.name, concat(wait.threads), wait.text});
    }
  }
  return largest_first(std::move(rows));
}

std::vector<Row> unobserved_rows(const JobView& job) {
  std::vector<std::pair<std::uint64_t, Row>> rows;
  for (const WorkerView& worker : job.workers) {
    const std::uint64_t count = worker.stats.unobserved_failures;
    if (count != 0) rows.emplace_back(count, Row{worker.info.name, concat(count)});
  }
  return largest_first(std::move(rows));
}

std::string summary(const JobView& job) {
  std::map<std::string_view, int> counts;
  for (const WorkerView& worker : job.workers) {
    if (!worker.is_unused()) ++counts[worker.state()];
  }
  std::string text = concat("Workers", job.run.empty() ? "" : " of " + quote(job.run));
  const char* separator = ": ";
  for (const auto& [state, count] : counts) text += concat(std::exchange(separator, ", "), count, ' ', state);
  return text;
}

}  // namespace

std::string as_text(const JobView& job, bool everything) {
  std::string note = job.note.empty() ? "" : concat("Note: ", escape(job.note), ".\n");
  if (job.workers.empty()) return note;
  const std::string text = concat(
      section("Who is waiting for whom", {}, wait_rows(job), everything),
      section("Where the waits end", {}, cause_rows(job), everything),
      section(job.is_ending ? "Elastic job, ending" : "Elastic job", {}, elastic_rows(job), everything),
      section(summary(job), worker_heading(job), worker_rows(job, everything), everything),
      section("Functions",
              {"WORKER", "FUNCTION", "CALLS", "RUNNING", "ERRORS", "ARGUMENTS", "RESULTS", "P50", "P99",
               "QUEUED", "QUEUE P50", "QUEUE P99"},
              function_rows(job), everything),
      section("Calls as their callers see them",
              {"CALLER", "FUNCTION", "P50", "P99", "CREDIT P50", "CREDIT P99"}, called_rows(job), everything),
      section("Oldest calls in flight", {"AGE", "WORKER", "FUNCTION", "STAGE", "PEER"}, call_rows(job),
              everything),
      section("Oldest streams", {"AGE", "WORKER", "FUNCTION", "ITEMS", "WAITS FOR", "PEER"}, stream_rows(job),
              everything),
      section("Blocked threads", {"AGE", "WORKER", "THREADS", "WAITING"}, blocked_rows(job), everything),
      section("Failed futures that were dropped unread", {}, unobserved_rows(job), everything));
  return note.empty() ? text.substr(1) : note + text;
}

}  // namespace rollcall::detail
