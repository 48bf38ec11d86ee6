#pragma once

// A checkpoint is one file, whatever the number of servers, so its shares can never be from different steps.
// All numbers in it are little-endian:
//
//   8 bytes  "RCPSCKPT"
//   u64      the format's version, 1
//   u64 x 4  step, batch size, training samples, number of weights
//   f32 ...  the weights
//   u32      CRC-32 of all that comes before

#include <cstdint>
#include <filesystem>
#include <vector>

namespace example {

struct Checkpoint {
  std::uint64_t step = 0;  ///< How many steps are done.

  // Together these say which batch a step's number means.
  std::uint64_t batch_size = 0;
  std::uint64_t samples = 0;

  std::vector<float> weights;
};

/// Replaces the file atomically: after a crash at any moment, it holds the old checkpoint or the new one,
/// whole. Throws std::system_error.
void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);

/// Throws std::runtime_error if the file cannot be read, is no checkpoint, or is damaged.
Checkpoint load_checkpoint(const std::filesystem::path& path);

}  // namespace example
