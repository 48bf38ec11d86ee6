// Exchanging tensors through DLPack. libtorch_test.cpp does so with a real library, and with DLPack 1.
#include "support/errors.h"
#include "support/requirements.h"
#include "tensors/tensors.h"

#if __has_include(<dlpack/dlpack.h>)
#include <rollcall/dlpack.h>

namespace rollcall::test {
namespace {

// Another library's tensor of six ints.
struct Foreign {
  explicit Foreign(Sizes sizes) : shape(std::move(sizes)) {
    managed.dl_tensor.data = values.data();
    managed.dl_tensor.device = {kDLCPU, 0};
    managed.dl_tensor.ndim = static_cast<int>(shape.size());
    managed.dl_tensor.dtype = {kDLInt, 32, 1};
    managed.dl_tensor.shape = shape.data();
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; };
  }

  std::array<int, 6> values{0, 1, 2, 3, 4, 5};
  Sizes shape;
  DLManagedTensor managed{};
  int deletions = 0;
};

TEST(DLPack, AContiguousTensorIsSharedAndDeletedWithItsLastCopy) {
  Foreign foreign({2, 2});
  foreign.managed.dl_tensor.byte_offset = 2 * sizeof(int);
  Tensor tensor = from_dlpack(&foreign.managed);
  EXPECT_EQ(tensor.data(), &foreign.values[2]);
  EXPECT_EQ(shape_of(tensor), (Sizes{2, 2}));
  EXPECT_EQ(foreign.deletions, 0);
  tensor = Tensor();
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(DLPack, AStridedTensorIsCopiedAndDeletedAtOnce) {
  Foreign foreign({3, 2});
  Sizes strides{1, 3};
  foreign.managed.dl_tensor.strides = strides.data();
  const Tensor tensor = from_dlpack(&foreign.managed);
  EXPECT_EQ(values_of<int>(tensor), (std::vector{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(DLPack, ARefusedTensorStaysTheCallers) {
  const auto refuses = [](std::string_view words, void (*spoil)(DLTensor&)) {
    Foreign foreign({2, 3});
    spoil(foreign.managed.dl_tensor);
    EXPECT_ERROR(from_dlpack(&foreign.managed), invalid_argument, words);
    EXPECT_EQ(foreign.deletions, 0);
  };
  refuses("copy it to the CPU", [](DLTensor& tensor) { tensor.device.device_type = kDLCUDA; });
  refuses("4 lanes", [](DLTensor& tensor) { tensor.dtype.lanes = 4; });
  refuses("negative", [](DLTensor& tensor) { tensor.shape[0] = -1; });
  refuses("can be counted", [](DLTensor& tensor) { tensor.shape[0] = tensor.shape[1] = 1LL << 40; });
  refuses("without a shape", [](DLTensor& tensor) { tensor.shape = nullptr; });
  refuses("null", [](DLTensor& tensor) { tensor.data = nullptr; });
  EXPECT_ERROR(from_dlpack(static_cast<DLManagedTensor*>(nullptr)), invalid_argument, "null");
}

TEST(DLPack, AnExportedTensorLivesUntilItsDeleterIsCalled) {
  Tensor tensor = counting({2, 3, 4});
  const std::weak_ptr<const void> watched = tensor.owner();
  DLManagedTensor* const managed = to_dlpack(std::move(tensor));
  const DLTensor& exported = managed->dl_tensor;
  EXPECT_EQ(Sizes(exported.shape, exported.shape + exported.ndim), (Sizes{2, 3, 4}));
  EXPECT_EQ(Sizes(exported.strides, exported.strides + exported.ndim), (Sizes{12, 4, 1}));
  EXPECT_TRUE(exported.dtype.code == kDLFloat && exported.dtype.bits == 32 && exported.dtype.lanes == 1);
  EXPECT_EQ(static_cast<const float*>(exported.data)[23], 23);
  EXPECT_FALSE(watched.expired());
  managed->deleter(managed);
  EXPECT_TRUE(watched.expired());
}

TEST(DLPack, EveryTypeAndShapeComesBackUncopied) {
  for (const DType dtype : every_dtype()) {
    for (const Sizes& shape : {Sizes{}, Sizes{0, 2}, Sizes{4, 1, 3}}) {
      const Tensor tensor(dtype, shape);
      const Tensor back = from_dlpack(to_dlpack(tensor));
      EXPECT_TRUE(back.dtype() == dtype && shape_of(back) == shape && back.data() == tensor.data()) << tensor;
    }
  }
}

}  // namespace
}  // namespace rollcall::test
#else
TEST(DLPack, ItsHeaderIsInstalled) { SKIP_FOR_LACK_OF("<dlpack/dlpack.h> is not installed"); }
#endif
