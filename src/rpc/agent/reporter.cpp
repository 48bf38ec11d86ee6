#include "rpc/agent/reporter.h"

#include <unistd.h>

#include <map>

#include "membership/view.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/calls/figures.h"
#include "rpc/calls/links.h"

namespace rollcall {

std::string_view to_string(WorkerState state) {
  constexpr std::array kNames{"outside", "joining", "running", "in_barrier", "shutting_down"};
  const auto index = static_cast<std::size_t>(state);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::string_view to_string(CallInFlight::Stage stage) {
  constexpr std::array kNames{"connecting", "sent", "queued", "running", "held"};
  const auto index = static_cast<std::size_t>(stage);
  return index < kNames.size() ? kNames[index] : "unknown";
}

namespace detail {
namespace {

void add_stream(Stats& stats, Stats::OpenStream stream) {
  constexpr std::size_t kMostListed = 8;
  std::vector<Stats::OpenStream>& oldest = stats.oldest_streams;
  ++stats.open_streams;
  oldest.insert(std::ranges::upper_bound(oldest, stream.age, std::greater(), &Stats::OpenStream::age),
                std::move(stream));
  if (oldest.size() > kMostListed) oldest.pop_back();
}

}  // namespace

Reporter::Reporter(WorkerInfo self, Dispatcher& dispatcher, CurrentView view)
    : dispatcher_(dispatcher), view_(std::move(view)), self_(std::move(self)) {}

void Reporter::set_self(const WorkerInfo& self) {
  const MutexLock lock(mutex_);
  self_ = self;
}

void Reporter::set_links(Links& links) {
  const MutexLock lock(mutex_);
  links_ = &links;
}

void Reporter::enter(WorkerState state) {
  const MutexLock lock(mutex_);
  state_ = state;
  since_ = Clock::now();
}

void Reporter::change(WorkerState from, WorkerState to) {
  const MutexLock lock(mutex_);
  if (state_ != from) return;
  state_ = to;
  since_ = Clock::now();
}

Stats Reporter::stats() const {
  MutexLock lock(mutex_);
  Stats stats{self_, ::getpid(), state_, Clock::now() - since_};
  Links* const links = links_;
  lock.unlock();

  const auto by_age = [](const CallInFlight& call) { return -call.age; };
  if (links != nullptr) {
    for (const std::shared_ptr<Link>& link : links->all()) {
      PeerStats peer = link->stats(stats.oldest_calls);
      if (peer.calls != 0 || peer.errors != 0) stats.peers.push_back(std::move(peer));
      keep_oldest(stats.oldest_calls, by_age);
    }
    stats.called = links->times().stats();
    if (const std::shared_ptr<const View> view = view_(); view->roster) {
      for (const Loss& loss : view->losses) {
        stats.lost.push_back({loss.rank, loss.reason, view->incarnation(loss.rank), loss.has_left});
      }
      stats.incarnation = view->incarnation(view->own_rank);
      stats.leader = view->leader;
      stats.is_elastic = view->is_elastic;
    }
  }
  std::vector<CallInFlight> received;
  std::map<std::uint64_t, std::uint64_t> queued;
  for (const std::shared_ptr<Session>& session : dispatcher_.sessions()) {
    session->list_open_calls(received, queued);
    keep_oldest(received, by_age);
  }
  stats.oldest_calls.insert(stats.oldest_calls.end(), received.begin(), received.end());
  stats.functions = dispatcher_.handlers().stats();
  for (const auto& [hash, count] : queued) {
    const std::string name = dispatcher_.handlers().name_of(hash);
    auto function = std::ranges::find(stats.functions, name, &FunctionStats::name);
    if (function == stats.functions.end() && !name.empty())
      function = stats.functions.insert(function, {name});
    if (function != stats.functions.end()) function->queued = count;
  }
  stats.waits = dispatcher_.pool().waits().stats();
  stats.unobserved_failures = dispatcher_.pool().unobserved_failures().total();
  for (const std::shared_ptr<OpenStream>& stream : dispatcher_.pool().streams().list())
    add_stream(stats, stream->describe());

  std::ranges::sort(stats.oldest_calls, {}, by_age);
  std::ranges::sort(stats.peers, {}, &PeerStats::rank);
  std::ranges::sort(stats.functions, {}, &FunctionStats::name);
  std::ranges::sort(stats.called, {}, &Stats::CalledFunction::name);
  return stats;
}

}  // namespace detail
}  // namespace rollcall
