#pragma once

#include <gtest/gtest.h>
#include <poll.h>
#include <rollcall/rollcall.h>
#include <rollcall/store.h>

#include <condition_variable>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "support/process.h"

namespace rollcall::test {

/// Runs `action(i)` for each i below `count`, all at once, and rethrows the first failure.
inline void in_parallel(int count, const std::function<void(int)>& action) {
  std::vector<std::future<void>> runs;
  runs.reserve(count);
  for (int i = 0; i < count; ++i) runs.push_back(std::async(std::launch::async, action, i));
  for (std::future<void>& run : runs) run.wait();
  for (std::future<void>& run : runs) run.get();
}

/// The agent's figures, once `test` accepts them. Nothing announces a change of figures, so this polls.
template <class Test>
Stats stats_once(const Agent& agent, Test test) {
  for (const auto deadline = detail::deadline_after(kPatience);; ::poll(nullptr, 0, 1)) {
    Stats stats = agent.stats();
    if (test(stats)) return stats;
    if (detail::Clock::now() > deadline) throw std::runtime_error("the figures never came");
  }
}

/// Agents in this process that meet, and call each other, over real sockets. Those that are still in the job
/// at the end shut down together.
class LocalJob {
 public:
  /// `adjust` may change each worker's options.
  explicit LocalJob(int size, const std::function<void(Options&)>& adjust = {}) {
    for (int rank = 0; rank < size; ++rank) {
      Options options{.rank = rank, .world_size = size, .master_endpoint = port_.endpoint()};
      if (adjust) adjust(options);
      agents_.emplace_back(options);
    }
  }

  ~LocalJob() {
    each([](Agent& agent) {
      if (agent.is_initialized()) {
        EXPECT_NO_THROW(agent.shutdown({.allow_lost = true}));
      }
    });
  }

  Agent& operator[](int rank) { return agents_[rank]; }
  std::string master() const { return port_.endpoint(); }

  void each(const std::function<void(Agent&)>& action) {
    in_parallel(static_cast<int>(agents_.size()), [&](int rank) { action(agents_[rank]); });
  }

  void join() { each(&Agent::join); }
  void shutdown() {
    each([](Agent& agent) { agent.shutdown(); });
  }

  /// Destroys an agent without shutdown(), so that the others lose it.
  void drop(int rank) { agents_[rank] = Agent(); }

 private:
  ReservedPort port_;
  std::vector<Agent> agents_;
};

/// Something that happens once, for threads to wait on. It blocks them as application code would, unseen by
/// the library.
class Event {
 public:
  void set() {
    const std::lock_guard lock(mutex_);  // Also while it notifies, since a waiter may then destroy this.
    is_set_ = true;
    changed_.notify_all();
  }

  void wait() const {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_set_; });
  }

  bool is_set() const {
    const std::lock_guard lock(mutex_);
    return is_set_;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  bool is_set_ = false;
};

}  // namespace rollcall::test
