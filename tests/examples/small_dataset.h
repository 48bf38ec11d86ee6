#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <random>
#include <sstream>
#include <string>

#include "common/dataset.h"

namespace rollcall::test {

inline void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

inline std::string read_file(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

inline std::string idx_header(std::initializer_list<std::uint32_t> fields) {
  std::string bytes;
  for (const std::uint32_t field : fields) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(field >> shift);
  }
  return bytes;
}

/// Both splits of a data set that is easy to learn: noise, in which each class brightens a band of its own.
inline void write_small_dataset(const std::filesystem::path& folder, std::uint32_t size) {
  std::minstd_rand random(1);
  for (const std::string split : {"train", "t10k"}) {
    std::string images = idx_header({0x803, size, 28, 28});
    std::string labels = idx_header({0x801, size});
    for (std::uint32_t sample = 0; sample < size; ++sample) {
      const std::size_t label = random() % example::kClasses;
      labels += static_cast<char>(label);
      for (std::size_t pixel = 0; pixel < example::kPixels; ++pixel) {
        images += static_cast<char>(random() % 128 + (pixel / 78 == label ? 127 : 0));
      }
    }
    write_file(folder / (split + "-images-idx3-ubyte"), images);
    write_file(folder / (split + "-labels-idx1-ubyte"), labels);
  }
}

}  // namespace rollcall::test
