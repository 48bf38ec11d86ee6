// Tensors and buffers in shared memory. tests/careless has those whose holders die or fork.
#include <sys/mman.h>

#include <fstream>

#include "careless/fixtures.h"
#include "rpc/values/blocks.h"
#include "tensors/tensors.h"

namespace rollcall::test {
namespace {

constexpr std::int64_t kSharedSize = 100'001;  // So that what follows it in a payload needs padding.

constexpr Function<Tensor()> kFetch{"fetch"};
constexpr Function<void(Tensor)> kKeep{"keep"};

Tensor shared_tensor(float value, std::int64_t size = kSharedSize) {
  Tensor tensor = Tensor::shared(DType::f32, {size});
  std::ranges::fill(tensor.as<float>(), value);
  return tensor;
}

bool is_all(const Tensor& tensor, float value) {
  return tensor.size() != 0 &&
         std::ranges::count(tensor.as<float>(), value) == std::ssize(tensor.as<float>());
}

// Against the rules, it writes to a tensor that has been sent, to see whether the receiver has the same
// pages.
bool has_same_pages(Tensor sent, const Tensor& received) {
  const float before = std::exchange(sent.as<float>().back(), -7.0F);
  const bool is_seen = received.as<float>().back() == -7.0F;
  sent.as<float>().back() = before;
  return is_seen;
}

long count_shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  long count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("memfd:rollcall-shared") != line.npos ? 1 : 0;
  return count;
}

long count_descriptors() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
}

using ASharedTensor = OverATransport;
INSTANTIATE_TEST_SUITE_P(Over, ASharedTensor, every_transport(), name_of_transport);

TEST_P(ASharedTensor, IsCopiedOnlyWhereThereIsNoSharedMemory) {
  LocalJob& job = start(2);
  Tensor sent = shared_tensor(3);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(sent.data()) % 64, 0U);
  for (const int rank : {0, 1}) {
    Tensor kept;
    job[rank].serve(kFetch, [&] { return sent; });
    job[rank].serve(kKeep, [&](const Tensor& tensor) { kept = tensor; });
    job[0].rpc_async(rank, kKeep, sent).get();
    for (const Tensor& received : {kept, job[0].rpc_sync(rank, kFetch)}) {
      EXPECT_TRUE(are_equal(received, sent));
      EXPECT_EQ(has_same_pages(sent, received), rank == 0 || GetParam() == "shm");
    }
  }
}

TEST_P(ASharedTensor, TravelsAmongOtherValues) {
  using Mixed = std::tuple<char, Buffer<char>, std::vector<double>, std::vector<Tensor>, std::string>;
  constexpr Function<Mixed(Mixed, std::span<const float>, std::span<const double>)> kEcho{"echo"};
  LocalJob& job = start(2);
  Buffer<char> letters = Buffer<char>::shared(70'001);
  std::ranges::fill(letters, 'q');
  const Tensor large = shared_tensor(2);
  const Mixed sent{
      'a', letters, {1.5, 2.5}, {large, counting({50'000}), shared_tensor(4, 3), shared_tensor(5)}, "end"};
  for (const int rank : {0, 1}) {
    job[rank].serve(kEcho, [](Mixed mixed, std::span<const float> part, std::span<const double> last) {
      EXPECT_EQ(std::ranges::count(part, 2.0F), kSharedSize - 3);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(last.data()) % alignof(double), 0U);
      return mixed;
    });
    const Mixed back = job[0].rpc_sync(rank, kEcho, sent, large.as<float>().subspan(3), std::get<2>(sent));
    EXPECT_TRUE(std::ranges::equal(std::get<1>(back), letters));
    EXPECT_EQ(std::get<2>(back), std::get<2>(sent));
    EXPECT_TRUE(std::ranges::equal(std::get<3>(back), std::get<3>(sent), are_equal));
    EXPECT_EQ(std::get<4>(back), "end");
  }
}

class SharedMemory : public testing::Test {
 protected:
  SharedMemory() {
    job[1].serve(kFetch, [this] { return offered; });
    job[1].serve(kKeep, [](const Tensor&) {});
    job.join();
  }

  Tensor fetch(int rank = 0) { return job[rank].rpc_sync(1, kFetch); }

  Tensor offered = shared_tensor(1);
  LocalJob job{3, [](Options& options) { options.transport = "shm"; }};
};

TEST_F(SharedMemory, KeepsAHoldersWritesToItself) {
  const Tensor others = fetch(2);
  Tensor written = fetch();
  const Tensor twin = fetch();
  written.as<float>()[5000] = 9;
  EXPECT_TRUE(is_all(twin, 1));
  EXPECT_TRUE(has_same_pages(offered, twin));
  EXPECT_TRUE(is_all(offered, 1));
  EXPECT_TRUE(is_all(others, 1));
  EXPECT_TRUE(is_all(fetch(), 1));
  EXPECT_EQ(written.as<float>()[5000], 9);

  written = {};
  const Tensor again = fetch();
  EXPECT_TRUE(is_all(again, 1));
  EXPECT_TRUE(has_same_pages(offered, again));
}

TEST_F(SharedMemory, IsRightThoughItsReceiverHasLockedItsPages) {
  const void* const address = fetch().data();
  if (::mlock(address, 4096) != 0) GTEST_SKIP() << "this process may not lock memory";
  offered = {};
  offered = shared_tensor(2);
  EXPECT_TRUE(is_all(fetch(), 2));
}

TEST_F(SharedMemory, IsNotMappedAgain) {
  const void* const address = fetch().data();
  for (int i = 0; i < 100; ++i) ASSERT_EQ(fetch().data(), address);

  Tensor current = fetch();
  current = fetch();
  const long mappings = count_shared_mappings();
  for (int i = 0; i < 100; ++i) current = fetch();
  EXPECT_EQ(count_shared_mappings(), mappings);
}

TEST_F(SharedMemory, IsUsedAgainOnlyWhenEveryHolderHasLetGo) {
  const void* const address = offered.data();
  std::vector<Tensor> held{fetch(0), fetch(2)};
  offered = {};
  for (; !held.empty(); held.pop_back()) {
    EXPECT_NE(shared_tensor(2).data(), address);
    EXPECT_TRUE(is_all(held.back(), 1));
  }
  EXPECT_TRUE(comes_true([&] { return shared_tensor(2).data() == address; }));
}

TEST_F(SharedMemory, IsLetGoByCallsThatFailOrAreDropped) {
  constexpr Function<void(Tensor, std::vector<char>)> kUnknown{"unknown"};
  const void* const address = offered.data();
  const std::vector<char> bulk(4 << 20);
  EXPECT_ERROR(job[0].rpc_sync(1, kUnknown, offered, bulk), unknown_function);
  for (int i = 0; i < 20; ++i) {
    job[0].rpc_async(1, kUnknown, offered, bulk).cancel();
    job[0].rpc_async(1, kFetch).cancel();
    job[0].rpc_async(1, kKeep, offered);
  }
  job[1].unserve(kFetch);
  offered = {};
  EXPECT_TRUE(comes_true([&] { return shared_tensor(2).data() == address; }));
}

TEST_F(SharedMemory, OfThousandsOfTensorsTakesFewDescriptorsAndMappings) {
  constexpr Function<int(std::vector<Tensor>)> kCheck{"check"};
  job[1].serve(kCheck, [](const std::vector<Tensor>& tensors) {
    int right = 0;
    for (const Tensor& tensor : tensors) right += tensor.as<int>()[0] == right ? 1 : 0;
    return right;
  });
  fetch();
  const long descriptors = count_descriptors();
  std::vector<Tensor> tensors;
  for (int i = 0; i < 3000; ++i) tensors.emplace_back(Tensor::shared(DType::i32, {20'000})).as<int>()[0] = i;
  EXPECT_EQ(job[0].rpc_sync(1, kCheck, tensors), 3000);
  EXPECT_LT(count_descriptors(), descriptors + 24);
  EXPECT_LT(count_shared_mappings(), 50);
}

TEST_F(SharedMemory, GoesBackToTheSystemOnceItIsUnused) {
  Tensor held = fetch();
  job[0].rpc_sync(1, kKeep, offered);
  offered = {};
  EXPECT_TRUE(comes_true([] {
    detail::release_blocks_unused_since(detail::Clock::now());
    return count_shared_mappings() == 2;  // The holder's header and view.
  }));
  EXPECT_TRUE(is_all(held, 1));
  held = {};
  EXPECT_TRUE(comes_true([] { return count_shared_mappings() == 0; }));
  offered = shared_tensor(2);
  EXPECT_TRUE(is_all(fetch(), 2));
}

TEST_F(SharedMemory, GoesThroughACollectiveAsCopies) {
  job.each([](Agent& agent) {
    Tensor tensor = shared_tensor(2);
    agent.all_reduce(tensor);
    EXPECT_TRUE(is_all(tensor, 6));
  });
  EXPECT_EQ(count_shared_mappings(), 1);
}

TEST(SharedBlocks, GiveUpTheirIdlePagesAndNoOthers) {
  const Tensor kept = shared_tensor(1);
  void* const freed = shared_tensor(2).data();
  const auto is_in_memory = [freed] {
    unsigned char flags = 0;
    return ::mincore(freed, 1, &flags) == 0 && flags != 0;
  };
  detail::release_blocks_unused_since(detail::Clock::now() - 1h);
  EXPECT_TRUE(is_in_memory());
  detail::release_blocks_unused_since(detail::Clock::now() + 1s);
  EXPECT_FALSE(is_in_memory());
  EXPECT_TRUE(is_all(kept, 1));
  EXPECT_THROW(Buffer<double>::shared(SIZE_MAX / 4), std::bad_alloc);
  EXPECT_ERROR(Tensor::shared(DType::f32, {-1}), invalid_argument, "negative");
}

}  // namespace
}  // namespace rollcall::test
