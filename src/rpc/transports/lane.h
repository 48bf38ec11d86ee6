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
class Lane : public Source, private LaneReader::Listener {
 public:
  bool poll() override;
  short prepare_to_sleep() override;
  int descriptor() const override { return stream_->descriptor(); }
  void flush_delayed() override { write_queued(Urgency::now); }
  bool is_urgent() const override { return writer_.has_backlog(); }

 protected:
  Lane(std::unique_ptr<Stream> stream, std::shared_ptr<Pool> pool, const CallLimits& limits);

  /// After a read has passed on its messages.
  virtual void on_read_done() {}

  /// After the unsent bytes, which were over the window, have come down.
  virtual void on_room() {}

  /// Once, on the thread that closed the lane.
  virtual void on_closed(const Error& cause) = 0;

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

  const std::unique_ptr<Stream> stream_;
  const std::shared_ptr<Pool> pool_;
  LaneWriter writer_;
  std::atomic<bool> reading_{false};  // Whoever sets it owns reader_ and the stream's reading side.
  LaneReader reader_;
  std::atomic<bool> reading_bulk_{false};
  std::atomic<bool> closed_{false};
};

}  // namespace rollcall::detail
