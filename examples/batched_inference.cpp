// A learner publishes 100 MiB of named weights to actors, which ask it for their moves in batches and stream
// their episodes back. Actors on the learner's host map the weights instead of copying them.
//   rollcall run -n 4 -- ./batched_inference

#include <rollcall/rollcall.h>
#include <rollcall/stream.h>
#include <rollcall/tensor.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <map>
#include <mutex>
#include <random>
#include <thread>

// The game has levels, each with many places. At each place one of four moves wins a point.
constexpr int kLevels = 25, kPlaces = 1 << 18, kMoves = 4;
constexpr int kPlacesVisited = 4;  // Of each level, so that the learning takes only a moment.
constexpr int kRounds = 6, kEpisodesPerRound = 24;

/// For each level, what each move at each place is thought to win.
using Weights = std::map<std::string, rollcall::Tensor>;

struct Position {
  std::string level;
  int place = 0;
};
ROLLCALL_FIELDS(Position, level, place)

struct Step {
  Position position;
  int move = 0;
  float reward = 0;
  float surprise = 0;  // The reward, less what the actor's weights expected.
};
ROLLCALL_FIELDS(Step, position, move, reward, surprise)
using Episode = std::vector<Step>;

constexpr rollcall::Function<int(Position)> kChooseMove{"choose_move"};

std::string level_name(int level) { return "level." + std::to_string(level); }

template <class Map>
auto values_at(Map& weights, const Position& position) {
  return weights.at(position.level).template as<float>().subspan(position.place * kMoves, kMoves);
}

/// Answers all the requests that have come while it was busy with the last batch, as a model on a GPU would.
class Batcher {
 public:
  void use(const Weights& weights) {
    const std::lock_guard lock(mutex_);
    weights_ = weights;
  }

  /// Returning a future frees the handler's thread at once.
  rollcall::Future<int> choose_move(const Position& position) {
    const std::lock_guard lock(mutex_);
    has_requests_.notify_one();
    return requests_.emplace_back(position, rollcall::Promise<int>()).second.future();
  }

  std::size_t largest_batch() {
    const std::lock_guard lock(mutex_);
    return largest_batch_;
  }

 private:
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_requests_.wait(lock, stop, [this] { return !requests_.empty(); })) {
      const auto batch = std::exchange(requests_, {});
      const Weights weights = weights_;
      largest_batch_ = std::max(largest_batch_, batch.size());
      lock.unlock();
      for (const auto& [position, move] : batch) {
        const std::span<const float> values = values_at(weights, position);
        move.set_value(static_cast<int>(std::ranges::max_element(values) - values.begin()));
      }
      lock.lock();
    }
  }

  std::mutex mutex_;  // Guards the three below.
  Weights weights_;
  std::vector<std::pair<Position, rollcall::Promise<int>>> requests_;
  std::size_t largest_batch_ = 0;
  std::condition_variable_any has_requests_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

/// An actor plays until the learner drops the stream. The weights live as long as the stream does.
rollcall::Stream<Episode> play(const Weights& weights, int round) {
  std::mt19937 random(round * rollcall::world_size() + rollcall::rank());
  for (;;) {
    Episode episode(kLevels);
    std::vector<rollcall::Future<int>> moves;
    for (int level = 0; level < kLevels; ++level) {
      episode[level].position = {level_name(level), static_cast<int>(random() % kPlacesVisited) * 65'537};
      moves.push_back(rollcall::rpc_async(0, kChooseMove, episode[level].position));
    }
    for (int level = 0; level < kLevels; ++level) {
      Step& step = episode[level];
      step.move = co_await moves[level];
      step.reward = step.move == (step.position.place + level) % kMoves ? 1 : 0;
      step.surprise = step.reward - values_at(weights, step.position)[step.move];
    }
    co_yield episode;
  }
}
ROLLCALL_REGISTER(play);

/// A tensor that has been sent must never change, so each round gets new ones. Their memory is used again
/// once the actors have let go of it.
Weights shared_copy(const Weights& weights) {
  Weights copy;
  for (const auto& [name, tensor] : weights) {
    copy[name] = rollcall::Tensor::shared(tensor.dtype(), tensor.shape());
    std::ranges::copy(tensor.as<float>(), copy[name].as<float>().begin());
  }
  return copy;
}

void learn(Batcher& batcher) {
  Weights weights;
  for (int level = 0; level < kLevels; ++level) {
    rollcall::Tensor values(rollcall::DType::f32, {kPlaces, kMoves});
    std::ranges::fill(values.as<float>(), 1);  // So that an untried move looks as good as a winning one.
    weights[level_name(level)] = values;
  }
  for (int round = 1; round <= kRounds; ++round) {
    const Weights published = shared_copy(weights);
    batcher.use(published);
    std::vector<rollcall::Stream<Episode>> actors;
    for (int rank = 1; rank < rollcall::world_size(); ++rank)
      actors.push_back(rollcall::rpc_sync(rank, play, published, round));

    float points = 0;
    for (std::size_t i = 0; i < kEpisodesPerRound; ++i) {
      const std::optional<Episode> episode = actors[i % actors.size()].next().get();
      for (const Step& step : episode.value_or(Episode())) {
        values_at(weights, step.position)[step.move] =
            values_at(published, step.position)[step.move] + step.surprise;
        points += step.reward;
      }
    }
    std::printf("round %d: %.0f%% of the moves won\n", round, 100 * points / (kEpisodesPerRound * kLevels));
  }
  std::printf("the largest batch had %zu requests\n", batcher.largest_batch());
}

int main() try {
  Batcher batcher;
  rollcall::serve(kChooseMove,
                  [&batcher](const Position& position) { return batcher.choose_move(position); });
  const rollcall::Scope job;
  if (rollcall::world_size() < 2) throw std::runtime_error("it takes a learner and at least one actor");
  if (rollcall::is_master()) learn(batcher);
  rollcall::shutdown();  // The actors play in here.
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
