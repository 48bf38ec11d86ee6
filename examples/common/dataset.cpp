#include "common/dataset.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

namespace example {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<std::uint8_t>;

[[noreturn]] void reject(const fs::path& path, const std::string& problem) {
  throw std::runtime_error(path.string() + ' ' + problem);
}

fs::path find_file(const fs::path& folder, const std::string& name) {
  const std::string advice =
      "; install Debian's dataset-fashion-mnist, or name the files' folder with --data";
  if (!fs::is_directory(folder)) reject(folder, "is not a folder" + advice);
  for (const fs::path& path : {folder / (name + ".gz"), folder / name}) {
    if (fs::exists(path)) return path;
  }
  reject(folder, "has neither " + name + ".gz nor " + name + advice);
}

// zlib passes a file that is not compressed through as it is.
Bytes read_file(const fs::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) reject(path, std::string("cannot be opened: ") + std::strerror(errno));
  Bytes bytes;
  Bytes piece(1 << 16);
  for (int count = 1; count > 0;) {
    count = gzread(file.get(), piece.data(), piece.size());
    int status = Z_OK;
    gzerror(file.get(), &status);  // After each read, since the next one may clear it.
    if (status == Z_ERRNO) reject(path, std::string("cannot be read: ") + std::strerror(errno));
    if (status != Z_OK) reject(path, "is damaged or cut short");
    bytes.insert(bytes.end(), piece.begin(), piece.begin() + count);
  }
  return bytes;
}

// An IDX file is a type code, the number of items and each item's dimensions, all as big-endian 32-bit
// numbers, followed by the items' bytes.
Bytes read_idx(const fs::path& path, const std::vector<std::size_t>& item_shape, const std::string& items) {
  Bytes bytes = read_file(path);
  const auto field = [&](std::size_t index) {
    std::size_t value = 0;
    for (std::size_t i = 4 * index; i < 4 * index + 4; ++i) value = value << 8 | bytes[i];
    return value;
  };
  const std::size_t header_size = 4 * (2 + item_shape.size());
  bool has_shape = bytes.size() >= header_size && field(0) == 0x801 + item_shape.size();
  std::size_t item_size = 1;
  for (std::size_t i = 0; i < item_shape.size(); ++i) {
    has_shape = has_shape && field(2 + i) == item_shape[i];
    item_size *= item_shape[i];
  }
  if (!has_shape) reject(path, "is not an IDX file of " + items);
  if (field(1) == 0) reject(path, "holds no " + items);
  if (bytes.size() - header_size != field(1) * item_size) {
    reject(path,
           "has the wrong length for the " + std::to_string(field(1)) + ' ' + items + " that it announces");
  }
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(header_size));
  return bytes;
}

}  // namespace

Dataset load_dataset(const fs::path& folder, Split split) {
  const std::string prefix = split == Split::train ? "train" : "t10k";
  const fs::path images = find_file(folder, prefix + "-images-idx3-ubyte");
  const fs::path labels = find_file(folder, prefix + "-labels-idx1-ubyte");
  Dataset data{read_idx(images, {kImageSide, kImageSide}, "28x28 images"), read_idx(labels, {}, "labels")};
  if (data.pixels.size() != data.size() * kPixels) {
    reject(labels, "has " + std::to_string(data.size()) + " labels, but " + images.filename().string() +
                       " has " + std::to_string(data.pixels.size() / kPixels) + " images");
  }
  if (const std::size_t highest = std::ranges::max(data.labels); highest >= kClasses) {
    reject(labels, "has the label " + std::to_string(highest) + "; labels go from 0 to 9");
  }
  return data;
}

}  // namespace example
