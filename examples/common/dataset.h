#pragma once

// Fashion-MNIST: 70,000 labelled pictures of clothes, by Han Xiao, Kashif Rasul and Roland Vollgraf of
// Zalando Research, under the MIT licence (https://github.com/zalandoresearch/fashion-mnist).

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace example {

inline constexpr std::size_t kImageSide = 28;
inline constexpr std::size_t kPixels = kImageSide * kImageSide;
inline constexpr std::size_t kClasses = 10;

/// Where Debian's dataset-fashion-mnist package puts the files.
inline constexpr const char* kDefaultDataFolder = "/usr/share/datasets/fashion-mnist";

struct Dataset {
  std::vector<std::uint8_t> pixels;
  std::vector<std::uint8_t> labels;

  std::size_t size() const { return labels.size(); }
  std::span<const std::uint8_t> image(std::size_t index) const { return {&pixels[index * kPixels], kPixels}; }
};

enum class Split { train, test };

/// Reads one split from a folder of IDX files, gzipped or not. The original MNIST's files work too.
/// Throws std::runtime_error, naming the file and what is wrong with it.
Dataset load_dataset(const std::filesystem::path& folder, Split split);

}  // namespace example
