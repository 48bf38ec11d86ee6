// `rollcall status --json`. docs/status.md lists the fields; more may be added within a version.

#include <nlohmann/json.hpp>

#include <array>
#include <charconv>

#include "base/text.h"
#include "cli/status/view.h"

namespace rollcall::detail {
namespace {

constexpr int kJsonVersion = 1;

using Json = nlohmann::ordered_json;

// JSON holds only UTF-8, but a worker may report any bytes. escape() writes the others as \xNN.
Json json_of(std::string_view text) { return escape(text); }

// In seconds, rounded to six significant digits.
Json json_of(Duration time) {
  std::array<char, 32> text{};
  double seconds = time.count();
  const char* const end = std::to_chars(text.begin(), text.end(), seconds, std::chars_format::general, 6).ptr;
  std::from_chars(text.data(), end, seconds);
  return seconds;
}

template <class Item>
Json json_array(const std::vector<Item>& items);

Json json_of(const FunctionStats::Times& times) {
  return {{"count", times.count},
          {"sum", json_of(times.sum)},
          {"p50", json_of(times.p50)},
          {"p99", json_of(times.p99)}};
}

Json json_of(const Stats::CalledFunction& function) {
  return {{"name", json_of(function.name)},
          {"latency", json_of(function.latency)},
          {"credit_wait", json_of(function.credit_wait)}};
}

Json json_of(const FunctionStats& function) {
  return {{"name", json_of(function.name)},
          {"calls", function.calls},
          {"running", function.running},
          {"errors", function.errors},
          {"argument_bytes", function.argument_bytes},
          {"result_bytes", function.result_bytes},
          {"p50", json_of(function.p50)},
          {"p99", json_of(function.p99)},
          {"queued", function.queued},
          {"queue_time", json_of(function.queue_time)},
          {"handler_time", json_of(function.handler_time)}};
}

Json json_of(const PeerStats& peer) {
  return {{"rank", peer.rank},
          {"transport", json_of(peer.transport)},
          {"calls", peer.calls},
          {"errors", peer.errors},
          {"in_flight", peer.in_flight},
          {"oldest_function", json_of(peer.oldest_function)},
          {"oldest_age", json_of(peer.oldest_age)}};
}

Json json_of(const CallInFlight& call) {
  return {{"function", json_of(call.function)},
          {"peer", call.peer},
          {"stage", json_of(to_string(call.stage))},
          {"age", json_of(call.age)},
          {"time_running", json_of(call.time_running)}};
}

Json json_of(const Stats::Wait& wait) {
  return {{"kind", json_of(wait.kind)},
          {"text", json_of(wait.text)},
          {"peer", wait.peer},
          {"threads", wait.threads},
          {"age", json_of(wait.age)}};
}

Json json_of(const Stats::OpenStream& stream) {
  return {{"function", json_of(stream.function)},
          {"peer", stream.peer},
          {"is_producer", stream.is_producer},
          {"awaits_producer", stream.awaits_producer},
          {"items", stream.items},
          {"age", json_of(stream.age)}};
}

Json json_of(const Wait& wait) {
  return {{"kind", json_of(wait.kind)},
          {"waiters", wait.waiters},
          {"awaited", wait.awaited},
          {"function", json_of(wait.function)},
          {"longest", json_of(wait.longest)}};
}

Json json_of(const Cause& cause) { return {{"ranks", cause.ranks}, {"text", json_of(cause.text)}}; }

Json json_of(const WorkerView& worker) {
  return {{"rank", worker.info.rank},
          {"name", json_of(worker.info.name)},
          {"state", json_of(worker.state())},
          {"time_in_state", json_of(worker.stats.time_in_state)},
          {"address", json_of(worker.address())},
          {"host", json_of(worker.host)},
          {"pid", worker.pid},
          {"problem", json_of(worker.problem)},
          {"functions", json_array(worker.stats.functions)},
          {"peers", json_array(worker.stats.peers)},
          {"oldest_calls", json_array(worker.stats.oldest_calls)},
          {"blocked", json_array(worker.stats.waits)},
          {"unobserved_failures", worker.stats.unobserved_failures},
          {"incarnation", worker.incarnation},
          {"open_streams", worker.stats.open_streams},
          {"oldest_streams", json_array(worker.stats.oldest_streams)},
          {"called", json_array(worker.stats.called)}};
}

template <class Item>
Json json_array(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(json_of(item));
  return array;
}

}  // namespace

std::string as_json(const JobView& job) {
  const Json line{{"version", kJsonVersion},           {"run", json_of(job.run)},
                  {"note", json_of(job.note)},         {"waits", json_array(job.waits)},
                  {"causes", json_array(job.causes)},  {"workers", json_array(job.workers)},
                  {"elastic", job.is_elastic},         {"leader", job.leader},
                  {"empty_places", job.empty_places()}};
  return line.dump() + '\n';
}

}  // namespace rollcall::detail
