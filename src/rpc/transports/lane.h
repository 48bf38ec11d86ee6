#pragma once

#include <atomic>
#include <memory>

#include "rpc/calls/call.h"
#include "rpc/exec/pool.h"
#include "rpc/transports/lane_reader.h"
#include "rpc/transports/lane_writer.h"

namespace rollcall::detail {

/// One end of a stream that carries calls one way and replies the other. Any thread may read it, one at a
/// time.
class Lane : public Source, private LaneReader::Listener, private SegmentSink {
 public:
  bool poll() override;
  short prepare_to_sleep() override;
  int descriptor() const override { return stream_->descriptor(); }
  void flush_delayed() override { write_queued(Urgency::now); }
  bool is_urgent() const override { return writer_.has_backlog(); }

 protected:
  Lane(std::unique_ptr<ByteStream> stream, std::shared_ptr<Pool> pool, const CallLimits& limits);

  /// After a read has passed on its messages.
  virtual void on_read_done() {}

  /// After the unsent bytes, which were over the window, have come down.
  virtual void on_room() {}

  /// Once, on the thread that closed the lane.
  virtual void on_closed(const Error& cause) = 0;

  /// Queues a call or a result, whose shared arrays go by reference if the stream allows. It may leave the
  /// payload with its caller, and runs no user code.
  void enqueue_message(const LaneEntry& entry, Payload&& payload) {
    if (payload.size() >= Payload::kLarge && enqueue_with_shared_arrays(entry, payload)) [[unlikely]]
      return;
    writer_.enqueue(entry, std::move(payload));
  }

  void write_queued(Urgency urgency);

  /// Sleeps on the lane, as its reader, until it has something to do or the deadline. False if the deadline
  /// came, or another thread is reading. It does not sleep if `state` is done.
  bool sleep_until_ready(const FutureState& state, TimePoint deadline);

  /// The one path for every failure.
  void shut(const Error& cause);

  bool is_closed() const { return closed_.load(std::memory_order_relaxed); }
  bool is_moving_bulk() const {
    return reading_bulk_.load(std::memory_order_relaxed) || writer_.has_backlog();
  }
  std::string_view stream_name() const { return stream_->name(); }
  LaneWriter& writer() { return writer_; }
  const LaneWriter& writer() const { return writer_; }
  bool holds_a_partial_batch() const { return has_delayed_flush() && !writer_.has_full_batch(); }
  Poller& poller() { return pool_->poller(); }

 private:
  class ReadLock;

  bool try_write();

  /// False, with nothing done, if the payload has no array that can be shared.
  bool enqueue_with_shared_arrays(LaneEntry entry, const Payload& payload);
  bool send_segment(int descriptor) override { return stream_->send_descriptor(descriptor); }
  void forget_segment(std::uint64_t id) override;

  /// The pool may be counting on a wake-up that has just been used up.
  void on_descriptor_taken() override { poller().request_polling(*this); }

  const std::unique_ptr<ByteStream> stream_;
  const std::shared_ptr<Pool> pool_;
  LaneWriter writer_;
  std::atomic<bool> reading_{false};  // Whoever sets it owns reader_ and the stream's reading side.
  LaneReader reader_;
  std::atomic<bool> reading_bulk_{false};
  std::atomic<bool> closed_{false};
};

}  // namespace rollcall::detail
