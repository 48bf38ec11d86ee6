// The files that the training examples read and write.

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <zlib.h>

#include <csignal>

#include "examples/small_dataset.h"
#include "parameter_server/checkpoint.h"
#include "support/process.h"

namespace rollcall::test {
namespace {

namespace fs = std::filesystem;

template <class Action>
testing::AssertionResult is_refused(Action action, const fs::path& path, const std::string& problem) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    const std::string text = error.what();
    if (text.find(path) != std::string::npos && text.find(problem) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "expected " << path << " and '" << problem << "' in: " << text;
  }
  return testing::AssertionFailure() << "accepted; expected '" << problem << "'";
}

class DatasetFiles : public testing::Test {
 protected:
  DatasetFiles() { write_small_dataset(folder.path(), 3); }

  example::Dataset load() const { return example::load_dataset(folder.path(), example::Split::train); }

  testing::AssertionResult refuses(const fs::path& path, const std::string& bytes,
                                   const std::string& problem) {
    write_file(path, bytes);
    return is_refused([&] { load(); }, path, problem);
  }

  TemporaryFolder folder;
  fs::path images = folder.path() / "train-images-idx3-ubyte";
  fs::path labels = folder.path() / "train-labels-idx1-ubyte";
};

TEST_F(DatasetFiles, NamesWhatIsMissing) {
  for (const fs::path& path : {folder.path() / "nowhere", images}) {
    EXPECT_TRUE(is_refused([&] { example::load_dataset(path, example::Split::test); }, path, "not a folder"));
  }
  fs::remove(labels);
  EXPECT_TRUE(is_refused([&] { load(); }, folder.path(), "train-labels-idx1-ubyte.gz"));
  fs::create_directory(labels);
  EXPECT_TRUE(is_refused([&] { load(); }, labels, "Is a directory"));
}

TEST_F(DatasetFiles, RefusesBadImages) {
  const std::string good = read_file(images);
  EXPECT_TRUE(refuses(images, "", "not an IDX file"));
  EXPECT_TRUE(refuses(images, "<html>404 Not Found</html>", "not an IDX file"));
  EXPECT_TRUE(refuses(images, idx_header({0x803, 1, 2, 2}) + "abcd", "28x28"));
  EXPECT_TRUE(refuses(images, idx_header({0x803, 0, 28, 28}), "holds no"));
  EXPECT_TRUE(refuses(images, idx_header({0x803, 0xffffffff, 28, 28}), "wrong length"));
  EXPECT_TRUE(refuses(images, good.substr(0, good.size() - 1), "wrong length"));
  EXPECT_TRUE(refuses(images, good + 'x', "wrong length"));
}

TEST_F(DatasetFiles, RefusesBadLabels) {
  EXPECT_TRUE(refuses(labels, read_file(images), "not an IDX file of labels"));
  EXPECT_TRUE(refuses(labels, idx_header({0x801, 2}) + "\1\2", "has 2 labels"));
  EXPECT_TRUE(refuses(labels, idx_header({0x801, 3}) + "\1\12\2", "label 10"));
}

TEST_F(DatasetFiles, ReadsGzipAndNoticesDamage) {
  const example::Dataset plain = load();
  const std::string bytes = read_file(images);
  fs::remove(images);
  images += ".gz";
  gzFile file = gzopen(images.c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  ASSERT_EQ(gzclose(file), Z_OK);
  EXPECT_EQ(load().pixels, plain.pixels);

  std::string packed = read_file(images);
  EXPECT_TRUE(refuses(images, packed.substr(0, packed.size() - 4), "damaged or cut short"));
  packed[packed.size() / 2] ^= 1;
  EXPECT_TRUE(refuses(images, packed, "damaged or cut short"));
}

class CheckpointFile : public testing::Test {
 protected:
  CheckpointFile() { example::save_checkpoint(path, {7, 32, 100, {1.5F, -2}}); }

  testing::AssertionResult refuses(const std::string& bytes, const std::string& problem) {
    write_file(path, bytes);
    return is_refused([&] { example::load_checkpoint(path); }, path, problem);
  }

  TemporaryFolder folder;
  fs::path path = folder.path() / "model";
};

TEST_F(CheckpointFile, KeepsItsFormat) {
  using namespace std::string_literals;
  std::string expected = "RCPSCKPT";
  for (const char field : {1, 7, 32, 100, 2}) expected += field + std::string(7, '\0');
  expected += "\0\0\xc0\x3f\0\0\0\xc0"s;
  EXPECT_EQ(read_file(path).substr(0, expected.size()), expected);
  const example::Checkpoint loaded = example::load_checkpoint(path);
  EXPECT_EQ(loaded.step, 7U);
  EXPECT_EQ(loaded.weights, (std::vector{1.5F, -2.0F}));
}

TEST_F(CheckpointFile, NoticesEveryChangedOrMissingByte) {
  const std::string good = read_file(path);
  for (std::size_t i = 0; i < good.size(); ++i) {
    std::string changed = good;
    changed[i] ^= 0x40;
    EXPECT_TRUE(refuses(changed, i / 8 == 1 ? "format version" : "start afresh")) << i;
    EXPECT_TRUE(refuses(good.substr(0, i), "start afresh")) << i;
  }
}

TEST_F(CheckpointFile, ASaveThatFailsHalfwayKeepsTheOldOne) {
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  const rlimit small{1000, original.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto result = is_refused(
      [&] {
        example::save_checkpoint(path, {8, 32, 100, std::vector<float>(5000)});
      },
      path, "too large");
  setrlimit(RLIMIT_FSIZE, &original);
  EXPECT_TRUE(result);
  EXPECT_EQ(example::load_checkpoint(path).step, 7U);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace rollcall::test
