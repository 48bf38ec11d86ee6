#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "common/dataset.h"

namespace example {

/// The command line. Every worker gets the same one.
struct Settings {
  int servers = 1;
  bool asynchronous = false;
  std::filesystem::path data = kDefaultDataFolder;
  std::size_t epochs = 3;
  std::size_t batch_size = 128;
  double learning_rate = 0.5;
  std::filesystem::path checkpoint;
  std::size_t checkpoint_every = 200;
  std::optional<std::size_t> crash_at;
  std::string crash_worker = "trainer0";
  bool evaluate = false;
};

/// Exits after printing the help, or what is wrong with the arguments.
Settings parse_settings(int argc, char** argv);

}  // namespace example
