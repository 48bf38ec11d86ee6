// Actors play in a maze and fill a replay buffer, a remote object, from which a learner learns the way out.
//   rollcall run -n 4 --keep-going -- ./actor_learner [--kill-an-actor]
// The job carries on as long as one actor is left.

#include <rollcall/rollcall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <deque>
#include <optional>
#include <random>
#include <string_view>
#include <vector>

// The maze, row by row. An episode goes from S to E, and each move costs 1.
constexpr int kWidth = 9;
constexpr std::string_view kMaze =
    "#########"
    "#S..#...#"
    "###.#.#.#"
    "#...#.#.#"
    "#.###.#.#"
    "#.....#E#"
    "#########";
constexpr int kStart = kMaze.find('S'), kExit = kMaze.find('E');
constexpr std::array kMoves{-kWidth, kWidth, -1, 1};
constexpr std::size_t kLongestEpisode = 300;

struct Transition {
  int from = 0;
  int move = 0;
  int to = 0;
};
ROLLCALL_FIELDS(Transition, from, move, to)
using Transitions = std::vector<Transition>;

/// For each cell and move, how far the exit is thought to be. Zeros make whatever is untried look best.
using Costs = std::array<std::array<float, kMoves.size()>, kMaze.size()>;

// Calls on a remote object run one at a time, so neither class needs a lock.

class ReplayBuffer {
 public:
  explicit ReplayBuffer(std::size_t capacity) : capacity_(capacity) {}

  void add(const Transitions& episode) {
    kept_.insert(kept_.end(), episode.begin(), episode.end());
    while (kept_.size() > capacity_) kept_.pop_front();
    for (const auto& [count, batch] : std::exchange(waiting_, {})) batch.set_value(draw(count));
  }

  /// Answers after the next episode, which keeps the learner from outrunning the actors. Returning a future
  /// lets add() run meanwhile.
  rollcall::Future<Transitions> sample(std::size_t count) {
    return waiting_.emplace_back(count, rollcall::Promise<Transitions>()).second.future();
  }

 private:
  Transitions draw(std::size_t count) {
    Transitions batch(count);
    for (Transition& drawn : batch) drawn = kept_[random_() % kept_.size()];
    return batch;
  }

  std::size_t capacity_;
  std::deque<Transition> kept_;
  std::vector<std::pair<std::size_t, rollcall::Promise<Transitions>>> waiting_;
  std::minstd_rand random_;
};
ROLLCALL_REGISTER_CLASS(ReplayBuffer, ReplayBuffer(std::size_t), add, sample);

/// The learner's latest costs, or nothing once it has finished.
class Policy {
 public:
  void set(const std::optional<Costs>& costs) { costs_ = costs; }
  const std::optional<Costs>& get() const { return costs_; }

 private:
  std::optional<Costs> costs_ = Costs{};
};
ROLLCALL_REGISTER_CLASS(Policy, Policy(), set, get);

Transitions play(const Costs& costs, double exploration, std::minstd_rand& random) {
  Transitions episode;
  for (int cell = kStart; cell != kExit && episode.size() < kLongestEpisode; cell = episode.back().to) {
    int move = static_cast<int>(std::ranges::min_element(costs[cell]) - costs[cell].begin());
    if (std::bernoulli_distribution(exploration)(random)) move = static_cast<int>(random() % kMoves.size());
    episode.push_back({cell, move, kMaze[cell + kMoves[move]] == '#' ? cell : cell + kMoves[move]});
  }
  return episode;
}

/// An actor's whole work. Returns how many episodes it played.
int act(const rollcall::RRef<Policy>& policy, const rollcall::RRef<ReplayBuffer>& replay, bool is_doomed) {
  std::minstd_rand random(rollcall::rank());
  int episodes = 0;
  for (std::optional<Costs> costs = Costs{}; costs; costs = policy.rpc_sync(&Policy::get)) {
    replay.rpc_sync(&ReplayBuffer::add, play(*costs, 0.3, random));
    ++episodes;
    if (is_doomed) std::raise(SIGKILL);
  }
  return episodes;
}
ROLLCALL_REGISTER(act);

void learn(bool kills_an_actor) {
  const auto policy = rollcall::remote<Policy>(rollcall::rank());
  const auto replay = rollcall::remote<ReplayBuffer>(rollcall::rank(), 20'000);
  std::vector<rollcall::Future<int>> actors;
  for (int rank = 1; rank < rollcall::world_size(); ++rank) {
    actors.push_back(rollcall::rpc_async(rank, act, policy, replay, kills_an_actor && rank == 1));
  }

  Costs costs{};
  for (int step = 0; step < 400; ++step) {
    const auto batch = replay.rpc_async(&ReplayBuffer::sample, 256);
    while (!batch.wait_for(std::chrono::milliseconds(100))) {
      if (std::ranges::all_of(actors, &rollcall::Future<int>::ready))
        throw std::runtime_error("no actor is left");
    }
    for (const auto& [from, move, to] : batch.get()) costs[from][move] = 1 + std::ranges::min(costs[to]);
    policy.rpc_async(&Policy::set, costs);  // No need to wait: these run in the order in which they are made.
  }
  policy.rpc_sync(&Policy::set, std::nullopt);

  for (std::size_t i = 0; i < actors.size(); ++i) {
    try {
      std::printf("actor %zu played %d episodes\n", i + 1, actors[i].get());
    } catch (const rollcall::Error& error) {
      if (error.code() != rollcall::ErrorCode::worker_lost) throw;
      std::printf("actor %zu was lost\n", i + 1);
    }
  }
  std::minstd_rand random;
  std::printf("the learned way out takes %zu moves\n", play(costs, 0, random).size());
}

int main(int argc, char** argv) try {
  const bool kills_an_actor = argc == 2 && argv[1] == std::string_view("--kill-an-actor");
  if (argc > 1 && !kills_an_actor) throw std::runtime_error("usage: actor_learner [--kill-an-actor]");
  const rollcall::Scope job;
  if (rollcall::is_master()) learn(kills_an_actor);
  rollcall::shutdown({.allow_lost = true});  // The actors serve act() in here.
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
