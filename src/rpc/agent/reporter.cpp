#include "rpc/agent/reporter.h"

#include <unistd.h>

#include <cmath>
#include <numeric>

#include "rpc/calls/dispatcher.h"
#include "rpc/calls/figures.h"
#include "rpc/calls/links.h"
#include "rpc/job/losses.h"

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

Duration TimeHistogram::quantile(double share) const {
  const std::uint64_t total = std::accumulate(weights_.begin(), weights_.end(), std::uint64_t{0});
  if (total == 0) return {};
  const auto wanted = static_cast<std::uint64_t>(std::ceil(share * static_cast<double>(total)));
  int bucket = 0;
  for (std::uint64_t sum = weights_[0]; sum < std::clamp<std::uint64_t>(wanted, 1, total);) {
    sum += weights_[++bucket];
  }
  const int shift = std::max(0, bucket / 8 - 1);
  return std::chrono::duration<double, std::nano>(std::ldexp(bucket - 8 * shift + 0.5, shift));
}

Reporter::Reporter(WorkerInfo self, Dispatcher& dispatcher, const Losses& losses)
    : dispatcher_(dispatcher), losses_(losses), self_(std::move(self)) {}

void Reporter::set_self(const WorkerInfo& self) {
  const std::lock_guard lock(mutex_);
  self_ = self;
}

void Reporter::set_links(Links& links) {
  const std::lock_guard lock(mutex_);
  links_ = &links;
}

void Reporter::enter(WorkerState state) {
  const std::lock_guard lock(mutex_);
  state_ = state;
  since_ = Clock::now();
}

void Reporter::change(WorkerState from, WorkerState to) {
  const std::lock_guard lock(mutex_);
  if (state_ != from) return;
  state_ = to;
  since_ = Clock::now();
}

Stats Reporter::stats() const {
  std::unique_lock lock(mutex_);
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
  }
  std::vector<CallInFlight> received;
  for (const std::shared_ptr<Session>& session : dispatcher_.sessions()) {
    session->list_oldest(received);
    keep_oldest(received, by_age);
  }
  stats.oldest_calls.insert(stats.oldest_calls.end(), received.begin(), received.end());
  stats.functions = dispatcher_.handlers().stats();
  stats.waits = dispatcher_.pool().waits().stats();
  stats.unobserved_failures = dispatcher_.pool().unobserved_failures().total();
  for (const Loss& loss : losses_.all()) stats.lost.push_back({loss.rank, loss.reason});

  std::ranges::sort(stats.oldest_calls, {}, by_age);
  std::ranges::sort(stats.peers, {}, &PeerStats::rank);
  std::ranges::sort(stats.functions, {}, &FunctionStats::name);
  return stats;
}

}  // namespace detail
}  // namespace rollcall
