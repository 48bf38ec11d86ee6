// A shared-memory stream, against a peer whose side of the memory the test writes by hand.
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "rpc/transports/byte_stream.h"
#include "rpc/transports/copy_choice.h"
#include "rpc/transports/shm_region.h"
#include "support/errors.h"

namespace rollcall::detail {
namespace {

std::array<Fd, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw SystemError("socketpair");
  return {Fd(ends[0]), Fd(ends[1])};
}

class SharedMemory : public testing::Test {
 protected:
  std::size_t read() { return stream_->read(bytes_); }
  std::size_t write() { return stream_->write(std::array{ByteSpan(bytes_)}); }

  std::array<Fd, 2> ends_ = socket_pair();
  const MappedRegion peer_ = send_new_region(ends_[0].get());
  const std::unique_ptr<ByteStream> stream_ = accept_shm_stream(std::move(ends_[1]), SingleCopy::always);
  std::vector<std::byte> bytes_ = std::vector(2 * ShmChannel::kRingSize, std::byte{7});
};

TEST_F(SharedMemory, IsNotSharedWithAnotherUser) {
  constexpr uid_t kNobody = 65534;
  if (::geteuid() != 0 || ::seteuid(kNobody) != 0) GTEST_SKIP() << "acting as another user needs root";
  std::array<Fd, 2> theirs = socket_pair();
  ASSERT_EQ(::seteuid(0), 0);
  EXPECT_ERROR(offer_shm_stream(std::move(theirs[0]), SingleCopy::always), unavailable, "another user");
  EXPECT_ERROR(accept_shm_stream(std::move(theirs[1]), SingleCopy::always), unavailable, "another user");
}

TEST_F(SharedMemory, CountsThatCannotBeTrueEndTheStream) {
  peer_->replies.written = ShmChannel::kRingSize + 1;
  EXPECT_ERROR(read(), unavailable, "corrupted");
  peer_->calls.loans_refused = 1;
  peer_->calls.consumed = 10 * ShmChannel::kRingSize;
  EXPECT_ERROR(write(), unavailable, "corrupted");
}

TEST_F(SharedMemory, ALoanThatCannotBeReadIsRefused) {
  peer_->replies.loan_end = 8192;
  peer_->replies.loan = std::uint64_t{1} << 32 | 4096;
  EXPECT_EQ(read(), 0);
  EXPECT_EQ(peer_->replies.loans_refused, 1);
}

TEST_F(SharedMemory, ARefusedLoanGoesThroughTheRing) {
  EXPECT_EQ(write(), 0);
  EXPECT_EQ(peer_->calls.written, 0);
  peer_->calls.loans_refused = 1;
  EXPECT_EQ(write(), ShmChannel::kRingSize);
  EXPECT_EQ(peer_->calls.ring.back(), std::byte{7});
}

TEST_F(SharedMemory, WhatAPeerWroteBeforeItDiedIsReadAndThenTheEnd) {
  peer_->replies.written = 5;
  ends_[0] = Fd();
  EXPECT_EQ(stream_->prepare_to_sleep(false), 0);
  EXPECT_EQ(read(), 5);
  EXPECT_ERROR(read(), unavailable, "closed");
}

TEST(CopyChoice, FollowsTheFasterWayThroughOutliersAndWhenItChanges) {
  CopyChoice choice;
  for (const auto faster : {CopyChoice::single_copy, CopyChoice::ring, CopyChoice::single_copy}) {
    int taken = 0;
    for (int array = 0; array < 256; ++array) {
      const bool is_faster = choice.choose() == faster;
      taken += is_faster ? 1 : 0;
      const double outlier = is_faster ? 100 : 0.01;
      choice.record(1 << 20, Duration(array % 5 == 0 ? outlier : is_faster ? 1 : 1.2));
    }
    EXPECT_GT(taken, 240);
  }
}

}  // namespace
}  // namespace rollcall::detail
