#pragma once

#include <rollcall/detail/payload.h>

#include <atomic>
#include <condition_variable>
#include <list>
#include <new>
#include <vector>

#include "base/mutex.h"
#include "rpc/transports/byte_stream.h"
#include "rpc/transports/lane_message.h"

namespace rollcall::detail {

/// Queues a lane's messages, and writes them without blocking. Small ones share frames. Large ones go one
/// after another in pieces, between which the small ones pass. Safe for any thread: whichever finds nobody
/// writing writes for all.
class LaneWriter {
 public:
  explicit LaneWriter(ByteStream& stream, std::uint64_t window = UINT64_MAX)
      : stream_(stream), window_(window) {}

  /// Inline, so that the compiler builds the entry right in the queue. Copying fields that have only just
  /// been written would stall the CPU.
  void enqueue(const LaneEntry& entry, Payload&& payload = {}) {
    const SpinMutexLock lock(mutex_);
    if (closed_) return;
    try {
      batch_.emplace_back() = entry;
      attach_payload(std::move(payload));
    } catch (const std::bad_alloc&) {
      out_of_memory_ = true;
    }
  }

  /// Makes the next write_some() throw, for a message that there was no memory to queue.
  void note_out_of_memory() {
    const SpinMutexLock lock(mutex_);
    out_of_memory_ = true;
  }

  /// Writes a bounded amount. True if anything was written. Throws if the stream has ended, or there was no
  /// memory for a message.
  bool write_some();

  /// Whether write_some() left something over, and must be called again.
  bool has_backlog() const { return backlog_; }

  /// Whether so much is queued that waiting for more would gain little.
  bool has_full_batch() const { return full_batch_.load(std::memory_order_relaxed); }

  /// True from when the unsent bytes exceed the window until they are down to half of it.
  bool is_over_window() const { return over_window_; }

  /// Whether is_over_window() has turned false since the last call.
  bool take_made_room() { return made_room_.load(std::memory_order_relaxed) && made_room_.exchange(false); }

  /// Stops reading the caller's memory for a large payload. If it was not all sent, the other side is told to
  /// drop it.
  void withdraw(std::uint64_t id);

  /// Drops everything, now and from now on.
  void close();

 private:
  struct Large {
    LaneEntry entry;
    Payload payload;
    std::size_t framed = 0;  // How many of its bytes have been given a piece.
  };

  void attach_payload(Payload&& payload) ROLLCALL_REQUIRES(mutex_);
  void seal_batch() ROLLCALL_REQUIRES(mutex_);
  void measure_unsent() ROLLCALL_REQUIRES(mutex_);
  bool start_next_write(bool with_piece) ROLLCALL_REQUIRES(mutex_);
  void wait_for_writer(SpinMutexLock& lock) ROLLCALL_REQUIRES(mutex_);

  void advance(std::size_t count);

  ByteStream& stream_;
  const std::uint64_t window_;
  std::atomic<bool> over_window_{false};
  std::atomic<bool> made_room_{false};
  std::atomic<bool> backlog_{false};
  std::atomic<bool> full_batch_{false};

  SpinMutex mutex_;  // It is not held while writing.
  std::vector<LaneEntry> batch_ ROLLCALL_GUARDED_BY(mutex_);
  std::vector<std::byte> batch_data_ ROLLCALL_GUARDED_BY(mutex_);
  std::vector<std::byte> sealed_ ROLLCALL_GUARDED_BY(mutex_);  // Frames that wait their turn.
  std::list<Large> large_ ROLLCALL_GUARDED_BY(mutex_);
  std::uint64_t large_bytes_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  bool out_of_memory_ ROLLCALL_GUARDED_BY(mutex_) = false;
  bool writing_ ROLLCALL_GUARDED_BY(mutex_) = false;
  int waiting_for_writer_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  bool closed_ ROLLCALL_GUARDED_BY(mutex_) = false;
  std::condition_variable_any writer_left_;

  // The write under way. While writing_ is set, the thread that set it uses these without the lock. At other
  // times the lock guards them.
  std::vector<std::byte> frames_;
  std::vector<ByteSpan> parts_;  // What is left of frames_, and of the piece behind them.
  bool parts_hold_piece_ = false;
};

}  // namespace rollcall::detail
