#include <poll.h>

#include "rpc/exec/pool.h"
#include "support/job.h"

namespace rollcall::detail {
namespace {

// Readable when its bell has been rung. Once it has ended it never agrees to sleep, like a closed lane.
struct BellSource final : Source {
  bool poll() override {
    if (on_poll) std::exchange(on_poll, nullptr)();
    if (rung) heard.set();
    return false;
  }
  short prepare_to_sleep() override {
    slept.set();
    return ended ? 0 : POLLIN;
  }
  int descriptor() const override { return bell.fd(); }
  void flush_delayed() override {}
  bool is_urgent() const override { return false; }

  Doorbell bell;
  std::function<void()> on_poll;
  bool ended = false;
  std::atomic<bool> rung{false};
  test::Event slept;
  test::Event heard;
};

TEST(Poller, ASourceThatIsHurriedAsItClosesHidesNoOther) {
  const auto pool = std::make_shared<Pool>(PoolLimits(), nullptr);
  const auto closing = std::make_shared<BellSource>();
  const auto other = std::make_shared<BellSource>();
  closing->on_poll = [&] {
    closing->ended = true;
    pool->poller().remove(*closing);
    pool->poller().request_polling(*closing);
  };
  pool->poller().add(closing);
  closing->slept.wait();
  pool->poller().add(other);
  other->slept.wait();
  other->rung = true;
  other->bell.ring();
  other->heard.wait();
  pool->stop();
  EXPECT_EQ(closing.use_count(), 1);
}

}  // namespace
}  // namespace rollcall::detail
