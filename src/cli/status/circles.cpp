#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "cli/common/timings.h"
#include "cli/status/view.h"

namespace rollcall::detail {
namespace {

bool is_for_handler(const Wait& wait) { return wait.kind == "call" || wait.kind == "stream"; }

// A worker whose calls lead to one that is busy will go on when that one does, whatever else it waits for.
std::vector<bool> without_those_behind_a_busy_worker(const JobView& job, std::vector<bool> only_waits) {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const Wait& wait : job.waits) {
      if (!is_for_handler(wait) || only_waits[wait.awaited.front()]) continue;
      for (const int rank : wait.waiters) {
        has_changed = has_changed || only_waits[rank];
        only_waits[rank] = false;
      }
    }
  }
  return only_waits;
}

// A depth-first search from workers to their waits, and on to the workers that those are for. It takes each
// wait once, since thousands of workers may share one that is for thousands of others.
class CircleSearch {
 public:
  CircleSearch(const JobView& job, const std::vector<bool>& only_waits) : job_(job), is_open_(only_waits) {
    for (const Wait& wait : job.waits) {
      if (wait.longest < kShortestWaitInDeadlock) continue;
      for (const int rank : wait.waiters) waits_of_[rank].push_back(&wait);
    }
    // Calls to other workers come first. A worker in shutdown() still serves, and a call to itself only leads
    // to one of its handlers, so neither tells what holds it up.
    for (auto& [rank, waits] : waits_of_) {
      const auto is_call_to_other = [rank = rank](const Wait* wait) {
        return is_for_handler(*wait) && wait->awaited.front() != rank;
      };
      if (std::ranges::any_of(waits, is_call_to_other))
        std::erase_if(waits, [rank = rank](const Wait* wait) { return wait->awaited == std::vector{rank}; });
      std::stable_partition(waits.begin(), waits.end(), is_call_to_other);
    }
  }

  std::vector<Cause> run() {
    for (int rank = 0; rank < std::ssize(is_open_); ++rank) visit(rank);
    return std::move(circles_);
  }

 private:
  struct Step {
    int rank;
    const Wait* wait;
  };

  void visit(int rank) {
    if (!is_open_[rank]) return;
    is_open_[rank] = false;
    for (const Wait* const wait : waits_of_[rank]) {
      const bool is_new = seen_.insert(wait).second;
      if (!is_new && std::ranges::count(path_, wait, &Step::wait) == 0) continue;
      path_.push_back({rank, wait});
      for (const int awaited : wait->awaited) {
        if (awaited == rank && !is_for_handler(*wait)) continue;
        const auto start = std::ranges::find(path_, awaited, &Step::rank);
        if (start != path_.end()) {
          add_circle({start, path_.end()});
        } else if (is_new) {
          visit(awaited);
        }
      }
      path_.pop_back();
    }
  }

  void add_circle(const std::vector<Step>& steps) {
    if (std::ranges::any_of(steps, [this](const Step& step) { return reported_.contains(step.rank); }))
      return;
    Cause circle{{}, "in a circle, which is a deadlock unless a handler in it ends by itself: "};
    for (std::size_t i = 0; i < steps.size(); ++i) {
      circle.ranks.push_back(steps[i].rank);
      circle.text += concat(i == 0 ? job_.describe({steps[0].rank}) : ", which", " waits for ",
                            job_.describe({steps[(i + 1) % steps.size()].rank}), ' ', steps[i].wait->place());
      reported_.insert(steps[i].rank);
    }
    std::ranges::sort(circle.ranks);
    circles_.push_back(std::move(circle));
  }

  const JobView& job_;
  std::vector<bool> is_open_;  // By rank: it only waits, and has not been visited.
  std::map<int, std::vector<const Wait*>> waits_of_;
  std::set<const Wait*> seen_;
  std::vector<Step> path_;
  std::set<int> reported_;
  std::vector<Cause> circles_;
};

}  // namespace

std::vector<Cause> find_circles(const JobView& job, const std::vector<bool>& only_waits) {
  return CircleSearch(job, without_those_behind_a_busy_worker(job, only_waits)).run();
}

}  // namespace rollcall::detail
