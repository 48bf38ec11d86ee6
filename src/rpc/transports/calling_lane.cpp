#include "net/message.h"
#include "rpc/exec/spin.h"
#include "rpc/transports/lane.h"
#include "rpc/transports/timings.h"
#include "rpc/transports/transports.h"

namespace rollcall::detail {
namespace {

// After a burst of this many calls, the next call probably starts another burst, so it is not written alone.
constexpr std::uint64_t kLongBurst = 16;

class CallingLane final : public Lane, public Transport {
 public:
  CallingLane(std::unique_ptr<ByteStream> stream, std::shared_ptr<Link> link)
      : Lane(std::move(stream), link->pool(), link->limits()), link_(std::move(link)) {}

  std::string_view name() const override { return stream_name(); }

  void send(const CallHeader& header, std::string_view, const Signature&, Payload&& arguments) override {
    last_id_.store(header.id, std::memory_order_relaxed);
    enqueue_message({.kind = LaneEntry::Kind::call,
                     .id = header.id,
                     .function = header.function,
                     .signature = header.signature,
                     .timeout_nanoseconds = nanoseconds_until(header.deadline)},
                    std::move(arguments));
  }

  bool is_batching() const override { return holds_a_partial_batch(); }

  bool carries_early_results() const override { return true; }

  void flush(Urgency urgency) override {
    if (urgency != Urgency::may_delay) {
      const std::uint64_t id = last_id_.load(std::memory_order_relaxed);
      const bool ends_long_burst = id > burst_start_id_.load(std::memory_order_relaxed) + kLongBurst;
      burst_start_id_.store(id, std::memory_order_relaxed);
      if (urgency == Urgency::now && ends_long_burst) urgency = Urgency::may_delay;
    }
    if (urgency != Urgency::sender_waits && !in_burst_.load(std::memory_order_relaxed)) {
      const TimePoint now = Clock::now();
      const bool follows_closely = now - last_flush_.load(std::memory_order_relaxed) < kBurstGap;
      last_flush_.store(now, std::memory_order_relaxed);
      if (!follows_closely) urgency = Urgency::now;
    }
    in_burst_.store(urgency == Urgency::may_delay, std::memory_order_relaxed);
    write_queued(urgency);
  }

  void flush_delayed() override {
    in_burst_.store(false, std::memory_order_relaxed);
    last_flush_.store(Clock::now(), std::memory_order_relaxed);
    Lane::flush_delayed();
  }

  void cancel(std::uint64_t id) override {
    writer().withdraw(id);
    writer().enqueue({.kind = LaneEntry::Kind::cancel, .id = id});
    write_queued(Urgency::now);
  }

  void withdraw(std::uint64_t id) override {
    writer().withdraw(id);
    write_queued(Urgency::now);
  }

  void poll_until_done(const FutureState& state, TimePoint deadline) override {
    if (deadline == TimePoint::min()) {
      // With TLS, this may leave other calls' replies in a buffer, where the pool's epoll does not see them.
      if (poll() && is_urgent()) poller().request_polling(*this);
      return;
    }
    poller().flush_delayed();
    TimePoint idle_since = Clock::now();
    note_start_of_wait(idle_since);
    const Poller::Borrowed borrowed(poller(), *this, idle_since);
    const Clock::duration longest_borrow = std::max<Clock::duration>(kLongestBorrow, poller().spin().longest);
    TimePoint leave_at = idle_since + longest_borrow;
    for (;;) {
      const bool moved = poll();
      if (state.is_done() || is_closed()) return;
      const TimePoint now = Clock::now();
      if (moved) idle_since = now;
      if (moved && is_moving_bulk()) {
        leave_at = now + longest_borrow;
        note_wait({});
        offer_core(now);
      }
      if (now >= std::min(deadline, leave_at)) return;
      if (moved || spin_once(poller().spin(), now, idle_since)) continue;
      const bool woken = sleep_until_ready(state, std::min(deadline, leave_at));
      borrowed.renew();
      if (!woken) return;
    }
  }

  void set_polling_requested(bool polling_requested) override {
    polling_requested_ = polling_requested;
    if (polling_requested) poller().request_polling(*this);
  }

  bool is_urgent() const override { return polling_requested_ || Lane::is_urgent(); }
  void close() override { shut(Error(ErrorCode::unavailable, "the lane was closed")); }

  void start() {
    const auto self = std::static_pointer_cast<CallingLane>(shared_from_this());
    poller().add(self);
    link_->connected(self);
    // The link ignores the failure of a transport that it does not know yet, so an early one is reported
    // again.
    if (is_closed()) on_closed(Error(ErrorCode::unavailable, "the connection closed"));
  }

 private:
  void on_message(const LaneEntry& entry, Payload&& payload) override {
    switch (entry.kind) {
      case LaneEntry::Kind::reply:
        if (entry.failure == 0) return link_->on_result(entry.id, std::move(payload));
        return link_->on_reply(entry.id, {read_failure(payload), {}, entry.took_no_credit});
      case LaneEntry::Kind::early:
        return link_->on_early(entry.id, std::move(payload));
      case LaneEntry::Kind::abandon:
        return link_->on_reply(entry.id, Reply::failure(ErrorCode::cancelled, "its result was withdrawn"));
      case LaneEntry::Kind::small_credit:
        return link_->add_credit(*this, kSmallCalls, entry.id);
      case LaneEntry::Kind::large_credit:
        return link_->add_credit(*this, kLargeCalls, entry.id);
      case LaneEntry::Kind::please_close:
        link_->close_if_idle(true);
        return;
      default:
        throw Error(ErrorCode::unavailable, "the callee sent no reply");
    }
  }

  static std::unique_ptr<Error> read_failure(const Payload& payload) {
    return read_message<wire::Failure>(payload.text(), "a failure", [](wire::Failure::Reader failure) {
      return std::make_unique<Error>(to_error(failure));
    });
  }

  void on_too_large(const LaneEntry& entry, const std::string& reason) override {
    if (entry.kind == LaneEntry::Kind::reply)
      link_->on_reply(entry.id, Reply::failure(ErrorCode::too_large, reason));
  }

  void on_closed(const Error& cause) override { link_->on_broken(*this, cause); }

  const std::shared_ptr<Link> link_;
  std::atomic<bool> polling_requested_{false};

  // These only guide the batching of calls, so races between threads do no harm.
  std::atomic<bool> in_burst_{false};
  std::atomic<TimePoint> last_flush_{};
  std::atomic<std::uint64_t> last_id_{0};
  std::atomic<std::uint64_t> burst_start_id_{0};
};

}  // namespace

void open_calling_lane(std::unique_ptr<ByteStream> stream, const std::shared_ptr<Link>& link) {
  std::make_shared<CallingLane>(std::move(stream), link)->start();
}

}  // namespace rollcall::detail
