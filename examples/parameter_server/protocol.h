#pragma once

// All that servers and trainers say to each other. Both sides include these declarations, so the compiler
// checks every call against its handler.

#include <rollcall/rollcall.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace example {

/// One server's share of the weights.
struct Snapshot {
  std::uint64_t first_step = 0;  ///< Where training starts: 0, or the checkpoint's step.
  std::vector<float> weights;
};
ROLLCALL_FIELDS(Snapshot, first_step, weights);

/// Gives a server its share, before training starts.
inline constexpr rollcall::Function<void(Snapshot)> kAssign{"assign"};

inline constexpr rollcall::Function<Snapshot()> kPull{"pull"};

/// Subtracts a trainer's update from the server's weights, and returns the new ones. The server reads the
/// span straight from the bytes that it received.
inline constexpr rollcall::Function<std::vector<float>(int trainer, std::span<const float> update)> kPush{
    "push"};

/// Who does what: the first ranks are servers, and the rest are trainers.
struct Roles {
  int servers;
  int trainers;

  static std::string server_name(int index) { return "server" + std::to_string(index); }
  static std::string trainer_name(int index) { return "trainer" + std::to_string(index); }
};

}  // namespace example
