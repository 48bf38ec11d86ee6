#pragma once

// All that servers and trainers say to each other. Both sides include these declarations, so the compiler
// checks every call against its handler.

#include <rollcall/rollcall.h>

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace example {

using Weights = std::vector<float>;

/// One server's share of the weights.
struct Snapshot {
  std::uint64_t step = 0;  ///< How many steps are done.
  Weights weights;
};
ROLLCALL_FIELDS(Snapshot, step, weights);

// The library never repeats a call, so the trainers do when a server is replaced. Every function here is made
// safe to repeat.

/// Gives a server its share, unless it has one. Its other functions wait for that.
inline constexpr rollcall::Function<void(Snapshot)> kAssign{"assign"};

/// The server's weights, and the step at which that trainer is to go on.
inline constexpr rollcall::Function<Snapshot(int trainer)> kPull{"pull"};

/// Subtracts a trainer's update from the server's weights, unless it has had that trainer's update for that
/// step, and returns the new ones. The server reads the span straight from the bytes that it received.
inline constexpr rollcall::Function<Weights(int trainer, std::uint64_t step, std::span<const float> update)>
    kPush{"push"};

/// Says that a trainer has done so many steps. Returns the server's weights once all trainers have.
inline constexpr rollcall::Function<Weights(int trainer, std::uint64_t steps)> kReach{"reach"};

/// How long a lost worker's replacement is waited for. In a fixed job none can come, and wait_for_worker()
/// throws at once.
inline constexpr std::chrono::seconds kReplacementTimeout{60};

/// Who does what: the first ranks are servers, and the rest are trainers.
struct Roles {
  int servers;
  int trainers;

  static std::string server_name(int index) { return "server" + std::to_string(index); }
  static std::string trainer_name(int index) { return "trainer" + std::to_string(index); }
  static bool is_server(const rollcall::WorkerInfo& worker) { return worker.name.starts_with("server"); }
  static bool is_trainer(const rollcall::WorkerInfo& worker) { return worker.name.starts_with("trainer"); }

  bool has_worker(const std::string& name) const {
    for (int rank = 0; rank < servers + trainers; ++rank) {
      if (name == (rank < servers ? server_name(rank) : trainer_name(rank - servers))) return true;
    }
    return false;
  }
};

}  // namespace example
