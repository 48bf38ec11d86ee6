// at::Tensor in calls and collectives, against a real libtorch.
#include <ATen/DLConvertor.h>
#include <rollcall/dlpack.h>
#include <rollcall/torch.h>

#include <atomic>

#include "support/errors.h"
#include "support/job.h"
#include "tensors/tensors.h"

namespace rollcall::test {
namespace {

// Two views of one function.
constexpr Function<at::Tensor(at::Tensor)> kEchoTorch{"echo"};
constexpr Function<Tensor(Tensor)> kEcho{"echo"};

class Libtorch : public testing::Test {
 protected:
  Libtorch() {
    job[0].serve(kEcho, [](Tensor tensor) { return tensor; });
    job[1].serve(kEchoTorch, [](at::Tensor tensor) { return tensor; });
    job.join();
  }

  // Through a handler that takes a rollcall::Tensor, and through one that takes an at::Tensor.
  void expect_echo(const at::Tensor& sent) {
    for (const int callee : {0, 1}) {
      const at::Tensor back = job[1 - callee].rpc_sync(callee, kEchoTorch, sent);
      EXPECT_TRUE(back.scalar_type() == sent.scalar_type() && back.equal(sent))
          << sent.toString() << sent.sizes();
    }
  }

  LocalJob job{2};
};

TEST_F(Libtorch, EveryTypeTravelsAsTheDTypeThatDLPackNamesToo) {
  for (const DType dtype : every_dtype()) {
    const at::ScalarType type = to_torch(Tensor(dtype, {})).scalar_type();
    const at::Tensor sent = at::arange(6).reshape({2, 3}).to(type);
    EXPECT_EQ(from_torch(sent).dtype(), dtype);
    EXPECT_EQ(from_dlpack(at::toDLPack(sent)).dtype(), dtype);
    expect_echo(sent);
  }
}

TEST_F(Libtorch, ViewsTravelAsTheirValues) {
  for (const std::int64_t side : {4, 300}) {
    const at::Tensor square = at::rand({side, side});
    const at::Tensor complex = at::complex(square, square + 1);
    for (const at::Tensor& view : {square, square.t(), square.slice(1, 1, side, 2), square[2], square[1][1],
                                   square[0].expand({3, side}), square.slice(0, 0, 0), complex.conj(),
                                   at::imag(complex.conj()), square.clone().requires_grad_()}) {
      expect_echo(view);
    }
  }
}

TEST_F(Libtorch, AnArgumentMayBeZeroedOnceRpcAsyncHasReturned) {
  const at::Tensor gradient = at::ones({8 << 20});  // Far more than a lane holds.
  const Future<at::Tensor> back = job[0].rpc_async(1, kEchoTorch, gradient);
  gradient.zero_();
  EXPECT_EQ(back.get().min().item<float>(), 1);
}

TEST_F(Libtorch, WhatCannotTravelIsNamed) {
  const auto refuses = [&](const at::Tensor& tensor, std::string_view words) {
    EXPECT_ERROR(job[0].rpc_sync(1, kEchoTorch, tensor), invalid_argument, words);
  };
  refuses(at::Tensor(), "undefined");
  refuses(at::empty({2}, at::kMeta), "on the device meta");  // It takes the path of a GPU's tensor.
  refuses(at::eye(2).to_sparse(), "sparse");
  refuses(at::empty({2}, at::kFloat8_e5m2), "Float8_e5m2");
  const at::Tensor hollow = at::ones({2});
  hollow.storage().unsafeGetStorageImpl()->reset();
  refuses(hollow, "no memory");
  expect_echo(at::ones({2}));
}

TEST_F(Libtorch, AnAsyncReductionKeepsMemoryThatItsTensorHasGivenUp) {
  std::vector<float> values(4, 1);
  std::atomic<bool> is_released = false;
  const at::Tensor gradient = at::from_blob(
      values.data(), {4}, [&](void*) { is_released = true; }, at::kFloat);
  const Future<void> done = job[0].all_reduce_async(gradient);
  gradient.set_data(at::zeros({4}));
  EXPECT_FALSE(is_released);
  job[1].all_reduce(at::ones({4}));
  done.wait();
  EXPECT_TRUE(is_released);
  EXPECT_EQ(values[3], 2);
}

TEST_F(Libtorch, CollectivesWorkInPlace) {
  job.each([](Agent& agent) {
    const at::Tensor gradient = at::full({300, 300}, agent.rank() + 1, at::kBFloat16);
    agent.all_reduce(gradient, ReduceOp::mean);
    EXPECT_TRUE(gradient.equal(at::full_like(gradient, 1.5)));

    const at::Tensor weights = at::full({2, 2}, agent.rank() + 1);
    agent.broadcast_into(weights, 1);
    EXPECT_TRUE(weights.equal(at::full_like(weights, 2)));

    // The member whose tensor is usable must not be left waiting.
    EXPECT_ERROR(agent.all_reduce(agent.rank() == 0 ? weights : weights.t()), invalid_argument,
                 "not contiguous");
  });
}

TEST(LibtorchConversions, ShareTheElements) {
  at::Tensor original = at::arange(6, at::kFloat);
  const void* const elements = original.const_data_ptr();
  const at::Tensor back = to_torch(from_torch(original));
  original = at::Tensor();
  EXPECT_EQ(back.const_data_ptr(), elements);
  EXPECT_EQ(back.sum().item<float>(), 15);

  const at::Tensor exchanged =
      at::fromDLPackVersioned(to_dlpack_versioned(from_dlpack(at::toDLPackVersioned(back))));
  EXPECT_EQ(exchanged.const_data_ptr(), elements);
  EXPECT_TRUE(at::fromDLPack(to_dlpack(from_dlpack(at::toDLPack(back.reshape({2, 3}).t()))))
                  .equal(back.reshape({2, 3}).t()));

  DLManagedTensorVersioned* const read_only = at::toDLPackVersioned(back);
  read_only->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor copy = from_dlpack(read_only);
  EXPECT_NE(copy.data(), elements);
  EXPECT_TRUE(are_equal(copy, counting({6})));
}

TEST(LibtorchConversions, RoundHalfFloatsAsOursDo) {
  at::manual_seed(1);
  const at::Tensor values = at::randn({100'000}) * at::pow(2.0, at::randint(-30, 20, {100'000}));
  const Tensor floats = from_torch(values);
  const auto check = [&]<class Half>(Half, at::ScalarType type) {
    Tensor ours(dtype_of<Half>(), floats.shape());
    std::ranges::transform(floats.as<float>(), ours.as<Half>().begin(),
                           [](float value) { return Half(value); });
    EXPECT_TRUE(are_equal(ours, from_torch(values.to(type))));
  };
  check(Float16(), at::kHalf);
  check(BFloat16(), at::kBFloat16);
}

}  // namespace
}  // namespace rollcall::test
