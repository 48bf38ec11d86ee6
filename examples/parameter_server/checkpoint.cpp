#include "checkpoint.h"

#include <unistd.h>
#include <zlib.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <system_error>

namespace example {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Header {
  std::array<char, 8> magic{'R', 'C', 'P', 'S', 'C', 'K', 'P', 'T'};
  std::uint64_t version = 1;
  std::uint64_t step = 0;
  std::uint64_t batch_size = 0;
  std::uint64_t samples = 0;
  std::uint64_t weights = 0;
};

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

File open_file(const std::filesystem::path& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot open " + path.string());
  return file;
}

std::uint32_t checksum(const Header& header, const std::vector<float>& weights) {
  const auto start = crc32_z(0, reinterpret_cast<const Bytef*>(&header), sizeof header);
  return crc32_z(start, reinterpret_cast<const Bytef*>(weights.data()), weights.size() * sizeof(float));
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  const std::vector<float>& weights = checkpoint.weights;
  const Header header{.step = checkpoint.step,
                      .batch_size = checkpoint.batch_size,
                      .samples = checkpoint.samples,
                      .weights = weights.size()};
  const std::uint32_t sum = checksum(header, weights);

  // The bytes reach the disk under another name first. Renaming then swaps the whole file in one step.
  const std::string partial = path.string() + ".partial";
  const File file = open_file(partial, "wb");
  const bool saved =
      std::fwrite(&header, sizeof header, 1, file.get()) == 1 &&
      std::fwrite(weights.data(), sizeof(float), weights.size(), file.get()) == weights.size() &&
      std::fwrite(&sum, sizeof sum, 1, file.get()) == 1 && std::fflush(file.get()) == 0 &&
      ::fsync(::fileno(file.get())) == 0 && std::rename(partial.c_str(), path.c_str()) == 0;
  if (!saved) {
    const int reason = errno;
    std::remove(partial.c_str());
    throw std::system_error(reason, std::generic_category(), "cannot save " + path.string());
  }
}

Checkpoint load_checkpoint(const std::filesystem::path& path) {
  const auto require = [&](bool holds, const std::string& problem) {
    if (!holds) throw std::runtime_error(path.string() + ' ' + problem + "; move it away to start afresh");
  };
  const File file = open_file(path, "rb");
  Header header;
  require(std::fread(&header, sizeof header, 1, file.get()) == 1 && header.magic == Header().magic,
          "is not a checkpoint");
  require(header.version == Header().version,
          "has the unknown format version " + std::to_string(header.version));

  std::uint32_t sum = 0;
  const std::uintmax_t size = std::filesystem::file_size(path);
  require(header.weights < size && size == sizeof header + header.weights * sizeof(float) + sizeof sum,
          "has the wrong length");
  std::vector<float> weights(header.weights);
  require(std::fread(weights.data(), sizeof(float), weights.size(), file.get()) == weights.size() &&
              std::fread(&sum, sizeof sum, 1, file.get()) == 1 && sum == checksum(header, weights),
          "is damaged");
  return {header.step, header.batch_size, header.samples, std::move(weights)};
}

}  // namespace example
