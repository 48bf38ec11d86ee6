// Collectives on tensors.
#include <cmath>

#include "support/errors.h"
#include "support/job.h"
#include "tensors/tensors.h"

namespace rollcall::test {
namespace {

// The first goes through the tree, and the second round the ring in several pieces.
constexpr std::array<std::int64_t, 2> kLengths{67, 700'001};

template <class T>
Tensor filled(std::int64_t length, T value) {
  Tensor tensor(dtype_of<T>(), {length});
  std::ranges::fill(tensor.as<T>(), value);
  return tensor;
}

// Reduces arrays in which each member has `values[its rank]` throughout.
template <class Half>
void expect_reduction(Agent& agent, ReduceOp op, const std::vector<float>& values, float expected) {
  for (const std::int64_t length : kLengths) {
    Tensor tensor = filled(length, Half(values.at(agent.rank())));
    agent.all_reduce(tensor, op);
    EXPECT_TRUE(are_equal(tensor, filled(length, Half(expected))))
        << tensor << " begins with " << float{tensor.as<Half>()[0]} << ", not " << expected;
  }
}

TEST(TensorCollectives, HalfFloatsAreRoundedOnlyOnce) {
  LocalJob job(7);  // Its tree has two levels.
  job.join();
  job.each([](Agent& agent) {
    // Added one at a time in 16 bits, each 1 would be rounded away.
    expect_reduction<Float16>(agent, ReduceOp::sum, {2048, 1, 1, 1, 1, 1, 1}, 2054);
    expect_reduction<BFloat16>(agent, ReduceOp::sum, {256, 1, 1, 1, 1, 1, 1}, 262);
    // The sum is beyond the largest Float16.
    expect_reduction<Float16>(agent, ReduceOp::mean, std::vector<float>(7, 60000), 60000);
  });
}

TEST(TensorCollectives, HalfFloatsTakeEveryOperator) {
  LocalJob job(2);
  job.join();
  job.each([](Agent& agent) {
    for (const auto& [op, expected] : {std::pair{ReduceOp::sum, 1.0F},
                                       {ReduceOp::product, -6},
                                       {ReduceOp::min, -2},
                                       {ReduceOp::max, 3},
                                       {ReduceOp::mean, 0.5}}) {
      expect_reduction<Float16>(agent, op, {-2, 3}, expected);
      expect_reduction<BFloat16>(agent, op, {-2, 3}, expected);
    }
    std::vector<BFloat16> plain{BFloat16(1), BFloat16(agent.rank() == 0 ? NAN : 1)};
    agent.all_reduce(plain, ReduceOp::max);
    EXPECT_TRUE(plain[0] == 1 && std::isnan(plain[1]));
  });
}

TEST(TensorCollectives, EveryElementIsReducedInItsOwnPlace) {
  for (const int size : {1, 3}) {
    LocalJob job(size);
    job.join();
    job.each([&](Agent& agent) {
      for (const std::int64_t length : kLengths) {
        Tensor tensor(DType::f16, {length});
        const std::span<Float16> values = tensor.as<Float16>();
        for (int i = 0; i < length; ++i) values[i] = Float16(i % 601 + agent.rank());
        agent.all_reduce(tensor);
        for (int i = 0; i < length; ++i) {
          if (values[i] != i % 601 * size + size * (size - 1) / 2.0)
            FAIL() << float{values[i]} << " at " << i;
        }
      }
    });
  }
}

TEST(TensorCollectives, ComplexNumbersHaveASumAndAMean) {
  LocalJob job(2);
  job.join();
  job.each([](Agent& agent) {
    for (const std::int64_t length : kLengths) {
      Tensor tensor = filled(length, std::complex<float>(agent.rank(), 4));
      agent.all_reduce(tensor, ReduceOp::mean);
      EXPECT_TRUE(are_equal(tensor, filled(length, std::complex<float>(0.5, 4))));
    }
    Tensor tensor = filled(3, std::complex<double>(1, 2));
    agent.all_reduce(tensor);
    EXPECT_EQ(tensor.as<std::complex<double>>()[2], std::complex<double>(2, 4));
    EXPECT_ERROR(agent.all_reduce(tensor, ReduceOp::max), invalid_argument, "only the sum and the mean");
    Tensor flags = filled(3, true);
    EXPECT_ERROR(agent.all_reduce(flags), invalid_argument, "booleans");
  });
}

TEST(TensorCollectives, MembersMustAgreeOnTheTypeAndTheShape) {
  LocalJob job(2);
  job.join();
  job.each([](Agent& agent) {
    Tensor turned = agent.rank() == 0 ? counting({2, 3}) : counting({3, 2});
    EXPECT_ERROR(agent.all_reduce(turned), invalid_argument, "[2, 3]", "[3, 2]");
    EXPECT_ERROR(agent.broadcast_into(turned, 0), invalid_argument, "[2, 3]", "[3, 2]");
    Tensor halves = agent.rank() == 0 ? filled(4, Float16(1)) : filled(4, BFloat16(1));
    EXPECT_ERROR(agent.all_reduce(halves), invalid_argument, "4 f16", "4 bf16");
    EXPECT_ERROR(agent.broadcast_into(halves, 0), invalid_argument, "4 f16", "4 bf16");
  });
}

TEST(TensorCollectives, OneOfOneDimensionMatchesAPlainArray) {
  LocalJob job(2);
  job.join();
  const auto exchange = [](Agent& agent, auto&& data) {
    agent.broadcast_into(data, 1);
    agent.all_reduce(data);
  };
  Tensor tensor = filled(2, 1.0F);
  std::vector<float> array{2, 3};
  job.each([&](Agent& agent) { agent.rank() == 0 ? exchange(agent, tensor) : exchange(agent, array); });
  EXPECT_EQ(values_of<float>(tensor), (std::vector<float>{4, 6}));
  EXPECT_EQ(array, (std::vector<float>{4, 6}));
}

TEST(TensorCollectives, ArraysOfTheTwoHalfTypesAreToldApart) {
  LocalJob job(2);
  job.join();
  job.each([](Agent& agent) {
    std::vector<Float16> halves(2, Float16(1.5F));
    std::vector<BFloat16> others(2, BFloat16(0));
    Tensor tensor = filled(2, Float16(0));
    const bool is_root = agent.rank() == 0;
    EXPECT_ERROR(is_root ? agent.broadcast_into(halves, 0) : agent.broadcast_into(others, 0),
                 invalid_argument, "2 f16", "2 bf16");
    is_root ? agent.broadcast_into(halves, 0) : agent.broadcast_into(tensor, 0);
    EXPECT_EQ(agent.broadcast(tensor.as<Float16>()[1], 1), 1.5F);
  });
}

TEST(TensorCollectives, AreBroadcastInPlaceAndByValue) {
  LocalJob job(3);
  job.join();
  job.each([](Agent& agent) {
    const Tensor expected = counting({300, 400});
    Tensor tensor = agent.rank() == 2 ? expected.clone() : Tensor(DType::f32, {300, 400});
    agent.broadcast_into(tensor, 2);
    EXPECT_TRUE(are_equal(tensor, expected));
    EXPECT_TRUE(are_equal(agent.broadcast(agent.rank() == 1 ? expected : Tensor(), 1), expected));
  });
}

TEST(TensorCollectives, AnAsyncReductionKeepsADroppedTensorAliveUntilItEnds) {
  LocalJob job(2);
  job.join();
  auto owner = std::make_shared<std::vector<float>>(kLengths[1], 1);
  const std::weak_ptr<void> watched = owner;
  const Future<void> done =
      job[0].all_reduce_async(Tensor::adopt(DType::f32, {kLengths[1]}, owner->data(), owner));
  owner.reset();
  EXPECT_FALSE(watched.expired());

  Tensor other = filled(kLengths[1], 2.0F);
  job[1].all_reduce(other);
  done.wait();
  EXPECT_TRUE(are_equal(other, filled(kLengths[1], 3.0F)));
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace rollcall::test
