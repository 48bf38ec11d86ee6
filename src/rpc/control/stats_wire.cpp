#include "rpc/control/stats_wire.h"

#include <cmath>

#include "membership/wire.h"
#include "net/message.h"

namespace rollcall::detail {
namespace {

template <class List, class Item, class Write>
void write_each(List list, const std::vector<Item>& items, Write write) {
  for (unsigned i = 0; i < items.size(); ++i) write(list[i], items[i]);
}

Duration read_seconds(double seconds) { return Duration(std::isfinite(seconds) ? seconds : 0); }

void write_times(wire::Stats::Times::Builder out, const FunctionStats::Times& times) {
  out.setCount(times.count);
  out.setSum(times.sum.count());
  out.setP50(times.p50.count());
  out.setP99(times.p99.count());
  out.setBuckets({times.buckets.data(), times.buckets.size()});
}

FunctionStats::Times read_times(wire::Stats::Times::Reader in) {
  FunctionStats::Times times{in.getCount(), read_seconds(in.getSum()), read_seconds(in.getP50()),
                             read_seconds(in.getP99())};
  if (in.getBuckets().size() != FunctionStats::Times::kBounds.size()) return times;
  for (const std::uint64_t count : in.getBuckets()) times.buckets.push_back(count);
  return times;
}

}  // namespace

void write_stats(wire::Stats::Builder out, const Stats& stats) {
  write_worker_info(out.initWorker(), stats.worker);
  out.setPid(stats.pid);
  out.setState(static_cast<wire::Stats::State>(stats.state));
  out.setTimeInState(stats.time_in_state.count());
  write_each(out.initFunctions(stats.functions.size()), stats.functions, [](auto to, const auto& function) {
    to.setName(as_data(function.name));
    to.setCalls(function.calls);
    to.setRunning(function.running);
    to.setErrors(function.errors);
    to.setArgumentBytes(function.argument_bytes);
    to.setResultBytes(function.result_bytes);
    to.setP50(function.p50.count());
    to.setP99(function.p99.count());
    to.setQueued(function.queued);
    write_times(to.initQueueTime(), function.queue_time);
    write_times(to.initHandlerTime(), function.handler_time);
  });
  write_each(out.initCalled(stats.called.size()), stats.called, [](auto to, const auto& function) {
    to.setName(as_data(function.name));
    write_times(to.initLatency(), function.latency);
    write_times(to.initCreditWait(), function.credit_wait);
  });
  write_each(out.initPeers(stats.peers.size()), stats.peers, [](auto to, const auto& peer) {
    to.setRank(peer.rank);
    to.setTransport(peer.transport);
    to.setCalls(peer.calls);
    to.setErrors(peer.errors);
    to.setInFlight(peer.in_flight);
    to.setOldestFunction(as_data(peer.oldest_function));
    to.setOldestAge(peer.oldest_age.count());
  });
  write_each(out.initOldestCalls(stats.oldest_calls.size()), stats.oldest_calls,
             [](auto to, const auto& call) {
               to.setFunction(as_data(call.function));
               to.setPeer(call.peer);
               to.setStage(static_cast<wire::Stats::Call::Stage>(call.stage));
               to.setAge(call.age.count());
               to.setTimeRunning(call.time_running.count());
             });
  write_each(out.initLost(stats.lost.size()), stats.lost, [](auto to, const auto& loss) {
    to.setRank(loss.rank);
    to.setReason(loss.reason);
    to.setIncarnation(loss.incarnation);
    to.setHasLeft(loss.has_left);
  });
  write_each(out.initWaits(stats.waits.size()), stats.waits, [](auto to, const auto& wait) {
    to.setKind(wait.kind);
    to.setText(as_data(wait.text));
    to.setPeer(wait.peer);
    to.setThreads(wait.threads);
    to.setAge(wait.age.count());
  });
  out.setUnobservedFailures(stats.unobserved_failures);
  out.setIncarnation(stats.incarnation);
  out.setLeader(stats.leader);
  out.setIsElastic(stats.is_elastic);
  out.setOpenStreams(stats.open_streams);
  write_each(out.initOldestStreams(stats.oldest_streams.size()), stats.oldest_streams,
             [](auto to, const auto& stream) {
               to.setFunction(as_data(stream.function));
               to.setPeer(stream.peer);
               to.setIsProducer(stream.is_producer);
               to.setAwaitsProducer(stream.awaits_producer);
               to.setItems(stream.items);
               to.setAge(stream.age.count());
             });
}

Stats read_stats(wire::Stats::Reader in) {
  Stats stats{read_worker_info(in.getWorker()), in.getPid(), static_cast<WorkerState>(in.getState()),
              read_seconds(in.getTimeInState())};
  for (const auto function : in.getFunctions()) {
    stats.functions.push_back({std::string(as_view(function.getName())), function.getCalls(),
                               function.getRunning(), function.getErrors(), function.getArgumentBytes(),
                               function.getResultBytes(), read_seconds(function.getP50()),
                               read_seconds(function.getP99()), function.getQueued(),
                               read_times(function.getQueueTime()), read_times(function.getHandlerTime())});
  }
  for (const auto function : in.getCalled()) {
    stats.called.push_back({std::string(as_view(function.getName())), read_times(function.getLatency()),
                            read_times(function.getCreditWait())});
  }
  for (const auto peer : in.getPeers()) {
    stats.peers.push_back({peer.getRank(), peer.getTransport().cStr(), peer.getCalls(), peer.getErrors(),
                           peer.getInFlight(), std::string(as_view(peer.getOldestFunction())),
                           read_seconds(peer.getOldestAge())});
  }
  for (const auto call : in.getOldestCalls()) {
    stats.oldest_calls.push_back({std::string(as_view(call.getFunction())), call.getPeer(),
                                  static_cast<CallInFlight::Stage>(call.getStage()),
                                  read_seconds(call.getAge()), read_seconds(call.getTimeRunning())});
  }
  for (const auto loss : in.getLost()) {
    stats.lost.push_back({loss.getRank(), loss.getReason().cStr(), loss.getIncarnation(), loss.getHasLeft()});
  }
  for (const auto wait : in.getWaits()) {
    stats.waits.push_back({wait.getKind().cStr(), std::string(as_view(wait.getText())), wait.getPeer(),
                           wait.getThreads(), read_seconds(wait.getAge())});
  }
  stats.unobserved_failures = in.getUnobservedFailures();
  stats.incarnation = in.getIncarnation();
  stats.leader = in.getLeader();
  stats.is_elastic = in.getIsElastic();
  stats.open_streams = in.getOpenStreams();
  for (const auto stream : in.getOldestStreams()) {
    stats.oldest_streams.push_back({std::string(as_view(stream.getFunction())), stream.getPeer(),
                                    stream.getIsProducer(), stream.getAwaitsProducer(), stream.getItems(),
                                    read_seconds(stream.getAge())});
  }
  return stats;
}

}  // namespace rollcall::detail
