#pragma once

#include "protocol.h"

namespace example {

/// The functions of protocol.h, on all servers together as if they were one array of weights. If a server is
/// lost, they wait for its replacement and call that. They throw rollcall::Error if none comes.
class Client {
 public:
  explicit Client(int servers) : servers_(servers) {}

  void assign(std::uint64_t step, std::span<const float> weights) const;
  Snapshot pull(int trainer) const;
  Weights push(int trainer, std::uint64_t step, std::span<const float> update) const;
  Weights reach(int trainer, std::uint64_t steps) const;

 private:
  int servers_;
};

}  // namespace example
