// Tensors by themselves, on the wire and in calls.
#include <limits>
#include <sstream>

#include "support/errors.h"
#include "support/job.h"
#include "support/sample_types.h"
#include "tensors/tensors.h"

namespace rollcall::test {
namespace {

using namespace std::string_literals;
using NamedTensors = std::map<std::string, Tensor>;

constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();

bool is_aligned_to_64(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data()) % 64 == 0;
}

NamedTensors return_if_aligned(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!is_aligned_to_64(tensor)) throw std::runtime_error(name + " is misaligned");
  }
  return tensors;
}
ROLLCALL_REGISTER(return_if_aligned);

// The bytes of an encoded tensor whose parts need not agree.
std::string forged(std::uint8_t dtype, const Sizes& shape, std::uint64_t nbytes,
                   const std::string& elements) {
  std::string bytes = encoded(std::tuple(dtype, shape, nbytes));
  bytes.resize((bytes.size() + 63) / 64 * 64);
  return bytes + elements;
}

TEST(Tensor, AShapeOutlivesWhatItWasMadeFrom) {
  Sizes sizes{2, 3};
  const Tensor::Shape shape = sizes;
  sizes[0] = 7;
  EXPECT_EQ(shape_of(Tensor(DType::f32, shape)), (Sizes{2, 3}));
}

TEST(Tensor, KnowsItsTypeAndShape) {
  const Tensor tensor(DType::bf16, {3, 5});
  EXPECT_EQ(tensor.dtype(), DType::bf16);
  EXPECT_EQ(shape_of(tensor), (Sizes{3, 5}));
  EXPECT_EQ(tensor.size(), 15U);
  EXPECT_EQ(tensor.nbytes(), 30U);
  EXPECT_EQ((std::ostringstream() << tensor).str(), "bf16[3, 5]");
  EXPECT_EQ(tensor.as<BFloat16>().size(), 15U);
  EXPECT_ERROR(tensor.as<Float16>(), invalid_argument, "bf16[3, 5]", "used as f16");

  EXPECT_EQ(shape_of(Tensor(DType::i8, {7})), Sizes{7});
  EXPECT_EQ(shape_of(Tensor(DType::i8, {0})), Sizes{0});
  EXPECT_EQ(shape_of(Tensor(DType::i8, {0, 4})), (Sizes{0, 4}));
  EXPECT_EQ(shape_of(Tensor(DType::i8, tensor.shape())), (Sizes{3, 5}));
  EXPECT_EQ(shape_of(Tensor(DType::f64, {})), Sizes{});
  EXPECT_EQ(Tensor(DType::f64, {}).size(), 1U);
  EXPECT_EQ(shape_of(Tensor()), Sizes{0});
  EXPECT_TRUE(Tensor().as<float>().empty());
}

TEST(Tensor, EachCppTypeHasTheDTypeOfItsNameAndSize) {
  std::string names;
  const auto add = [&]<class... T>(T...) {
    ((names += std::string(to_string(dtype_of<T>())) + ' '), ...);
    EXPECT_TRUE(((size_of(dtype_of<T>()) == sizeof(T)) && ...));
  };
  add(bool{}, std::int8_t{}, std::int16_t{}, std::int32_t{}, std::int64_t{}, std::uint8_t{}, std::uint16_t{},
      std::uint32_t{}, std::uint64_t{}, Float16{}, BFloat16{}, float{}, double{}, std::complex<float>{},
      std::complex<double>{});
  EXPECT_EQ(names, "boolean i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 ");
}

TEST(Tensor, IsAlignedAtEverySize) {
  std::vector<Tensor> held;
  for (std::int64_t size = 1; size < 1'000'000; size += 1 + size / 4) {
    EXPECT_TRUE(is_aligned_to_64(held.emplace_back(DType::u8, Sizes{size}))) << size;
    EXPECT_TRUE(is_aligned_to_64(held.back().clone())) << size;
  }
}

TEST(Tensor, CopiesShareTheElementsAndClonesDoNot) {
  Tensor tensor = counting({2});
  const Tensor copy =
      tensor;  // NOLINT(performance-unnecessary-copy-initialization): copying is what is tested.
  const Tensor clone = tensor.clone();
  tensor.as<float>()[0] = 9;
  EXPECT_EQ(values_of<float>(copy), (std::vector<float>{9, 1}));
  EXPECT_EQ(values_of<float>(clone), (std::vector<float>{0, 1}));
}

TEST(Tensor, AdoptsMemoryUntilItsLastCopyIsGone) {
  auto owner = std::make_shared<std::vector<int>>(6, 4);
  const std::weak_ptr<void> watched = owner;
  Tensor tensor = Tensor::adopt(DType::i32, {2, 3}, owner->data(), owner);
  EXPECT_EQ(tensor.data(), owner->data());
  owner.reset();
  EXPECT_EQ(values_of<int>(tensor), std::vector(6, 4));
  tensor = Tensor();
  EXPECT_TRUE(watched.expired());
}

TEST(Tensor, CopiesStridedElements) {
  const std::array<int, 6> source{0, 1, 2, 3, 4, 5};
  const auto copied = [&](const Tensor::Shape& shape, int first, const Tensor::Shape& strides) {
    return values_of<int>(Tensor::copy_of(DType::i32, shape, &source.at(first), strides));
  };
  EXPECT_EQ(copied({2, 3}, 0, {3, 1}), (std::vector{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(copied({3, 2}, 0, {1, 3}), (std::vector{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(copied({2, 2}, 1, {3, 1}), (std::vector{1, 2, 4, 5}));
  EXPECT_EQ(copied({3}, 5, {-2}), (std::vector{5, 3, 1}));
  EXPECT_EQ(copied({2, 2}, 2, {0, 1}), (std::vector{2, 3, 2, 3}));
  EXPECT_EQ(copied({}, 4, {}), std::vector{4});
  EXPECT_ERROR(copied({2, 3}, 0, {1}), invalid_argument, "1 strides");
}

TEST(Tensor, RefusesWhatCannotBe) {
  EXPECT_ERROR(Tensor(DType::f32, {2, -1}), invalid_argument, "f32[2, -1]", "negative");
  EXPECT_ERROR(Tensor(DType::f32, {1LL << 31, 1LL << 31}), invalid_argument,
               "more bytes than can be counted");
  EXPECT_ERROR(Tensor(DType::u8, {0, kHuge, kHuge}), invalid_argument, "more bytes than can be counted");
  EXPECT_ERROR(Tensor(DType::u8, Sizes(65, 1)), invalid_argument, "more than 64 dimensions");
  EXPECT_ERROR(Tensor(static_cast<DType>(15), {1}), invalid_argument, "15 is not a DType");

  const Tensor memory(DType::u8, {16});
  const std::span bytes(static_cast<const std::byte*>(memory.data()), 16);
  EXPECT_ERROR(Tensor::adopt(DType::f32, {5}, bytes, {}), invalid_argument, "needs 20 bytes, but has 16");
  EXPECT_ERROR(Tensor::adopt(DType::f32, {1}, &bytes[2], {}), invalid_argument, "aligned to 4");
  EXPECT_ERROR(Tensor::adopt(DType::f32, {1}, nullptr, {}), invalid_argument, "null");
}

// Other releases, and clients in other languages, rely on these bytes.
TEST(Tensor, ItsBytesAreAsDocumented) {
  Tensor tensor(DType::i16, {2});
  std::ranges::copy(std::array<std::int16_t, 2>{1, -2}, tensor.as<std::int16_t>().begin());
  const std::string header =
      "\2"s + "\1\0\0\0\0\0\0\0"s + std::string(7, '\0') + "\2\0\0\0\0\0\0\0"s + "\4\0\0\0\0\0\0\0"s;
  EXPECT_EQ(encoded(tensor), header + std::string(64 - header.size(), '\0') + "\1\0\xfe\xff"s);
  EXPECT_EQ(detail::describe<NamedTensors>(), "map<str,tensor>");
}

TEST(Tensor, IsNotDecodedFromBytesThatDisagreeWithItsShape) {
  const auto refuses = [](const std::string& bytes, std::string_view words) {
    EXPECT_ERROR(decoded<Tensor>(bytes), invalid_argument, "cannot be decoded", words);
  };
  EXPECT_EQ(values_of<std::uint8_t>(decoded<Tensor>(forged(5, {2}, 2, "ab"))),
            (std::vector<std::uint8_t>{97, 98}));
  refuses(forged(5, {3}, 2, "ab"), "u8[3] needs 3 bytes, but has 2");
  refuses(forged(5, {3}, 3, "ab"), "longer than the bytes");
  refuses(forged(5, {-2}, 2, "ab"), "negative");
  refuses(forged(5, {1LL << 32, 1LL << 32}, 0, ""), "more bytes than can be counted");
  refuses(forged(200, {2}, 2, "ab"), "200 is not a DType");
  refuses(forged(0, {2}, 2, "ab"), "neither 0 nor 1");
}

TEST(Tensor, ALargeOneIsCopiedNeitherByEncodingNorByDecoding) {
  const Tensor tensor = counting({256, 256});
  detail::Payload payload;
  Writer(payload, false).write(tensor);
  std::vector<std::span<const std::byte>> parts;
  payload.gather(0, payload.size(), parts);
  EXPECT_EQ(parts.back().data(), tensor.data());

  payload.flatten();
  EXPECT_EQ(detail::decode<Tensor>(payload).data(), &payload.bytes()[64]);
}

TEST(Tensor, TravelsAlignedOverEveryTransport) {
  NamedTensors all{{"unset", Tensor()}};
  for (const DType dtype : every_dtype()) {
    for (const Sizes& shape : {Sizes{}, Sizes{3, 0}, Sizes{3}, Sizes{7, 5, 3}, Sizes{257, 257}}) {
      Tensor tensor(dtype, shape);
      auto* const bytes = static_cast<unsigned char*>(tensor.data());
      const std::size_t period = dtype == DType::boolean ? 2 : 251;
      for (std::size_t i = 0; i < tensor.nbytes(); ++i) bytes[i] = i % period;
      all[(std::ostringstream() << tensor).str()] = tensor;
    }
  }
  for (const char* transport : {"shm", "tcp", "capnp"}) {
    LocalJob job(2, [&](Options& options) { options.transport = transport; });
    job.join();
    const auto check = [&](int callee, const NamedTensors& sent) {
      const NamedTensors returned = job[0].rpc_async(callee, return_if_aligned, sent).get();
      ASSERT_EQ(returned.size(), sent.size());
      for (const auto& [name, tensor] : returned)
        EXPECT_TRUE(are_equal(tensor, sent.at(name)) && is_aligned_to_64(tensor)) << name << ' ' << transport;
    };
    for (const int callee : {0, 1}) {
      check(callee, all);
      for (const auto& named : all) check(callee, {named});
    }
  }
}

}  // namespace
}  // namespace rollcall::test
