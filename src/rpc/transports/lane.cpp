#include "rpc/transports/lane.h"

#include "net/socket.h"

namespace rollcall::detail {

// A try-lock on the reading side of the lane.
class Lane::ReadLock {
 public:
  explicit ReadLock(Lane& lane)
      : reading_(lane.reading_),
        acquired_(!reading_.load(std::memory_order_relaxed) &&
                  !reading_.exchange(true, std::memory_order_acquire)) {}
  ReadLock(const ReadLock&) = delete;
  ~ReadLock() {
    if (acquired_) reading_.store(false, std::memory_order_release);
  }
  explicit operator bool() const { return acquired_; }

 private:
  std::atomic<bool>& reading_;
  const bool acquired_;
};

Lane::Lane(std::unique_ptr<ByteStream> stream, std::shared_ptr<Pool> pool, const CallLimits& limits)
    : stream_(std::move(stream)),
      pool_(std::move(pool)),
      writer_(*stream_, limits.window_bytes),
      reader_(*stream_, *this, limits.call_bytes) {}

bool Lane::poll() {
  const bool wrote = writer_.has_backlog() && try_write();
  const ReadLock reading(*this);
  if (!reading || is_closed()) return wrote;
  bool read = true;
  try {
    read = reader_.read_some();
    reading_bulk_.store(reader_.is_within_payload(), std::memory_order_relaxed);
  } catch (const std::exception& error) {
    shut(Error(ErrorCode::unavailable, error.what()));
  }
  if (read) on_read_done();
  return wrote || read;
}

short Lane::prepare_to_sleep() {
  const ReadLock reading(*this);
  return reading ? stream_->prepare_to_sleep(writer_.has_backlog()) : short{0};
}

bool Lane::sleep_until_ready(const FutureState& state, TimePoint deadline) {
  const ReadLock reading(*this);
  if (!reading) return false;
  if (state.is_done()) return true;
  const short events = stream_->prepare_to_sleep(writer_.has_backlog());
  try {
    return events == 0 || wait_until_ready(descriptor(), events, deadline);
  } catch (const Error&) {
    return false;  // The pool can still wait for it.
  }
}

void Lane::write_queued(Urgency urgency) {
  if ((urgency == Urgency::may_delay || urgency == Urgency::reply_follows) && !writer_.has_full_batch()) {
    return poller().delay_flush(*this, urgency == Urgency::may_delay);
  }
  try_write();
  if (writer_.has_backlog() && urgency != Urgency::sender_waits) poller().request_polling(*this);
}

bool Lane::try_write() {
  try {
    const bool wrote = writer_.write_some();
    if (writer_.take_made_room()) on_room();
    return wrote;
  } catch (const std::exception& error) {
    shut(Error(ErrorCode::unavailable, error.what()));
    return false;
  }
}

bool Lane::enqueue_with_shared_arrays(LaneEntry entry, const Payload& payload) try {
  constexpr std::size_t kMostPerEntry = (Payload::kLarge - 1) / sizeof(SharedSplice);
  Payload rest;
  const std::vector<SharedSplice> splices =
      lend_shared_arrays(payload, {shared_from_this(), static_cast<SegmentSink*>(this)}, rest);
  if (splices.empty()) return false;
  for (std::size_t first = 0; first < splices.size(); first += kMostPerEntry) {
    const std::span some = std::span(splices).subspan(first, std::min(kMostPerEntry, splices.size() - first));
    writer_.enqueue({.kind = LaneEntry::Kind::shared, .id = entry.id}, Payload::copy_of(std::as_bytes(some)));
  }
  writer_.enqueue(entry, std::move(rest));
  return true;
} catch (const std::bad_alloc&) {
  writer_.note_out_of_memory();
  return true;
}

void Lane::forget_segment(std::uint64_t id) {
  writer_.enqueue({.kind = LaneEntry::Kind::forget_segment, .id = id});
  write_queued(Urgency::now);
}

void Lane::shut(const Error& cause) {
  if (closed_.exchange(true)) return;
  const auto kept = shared_from_this();
  writer_.close();
  stream_->shut_down();  // The descriptor itself stays until no thread can be using it.
  poller().remove(*this);
  on_closed(cause);
}

}  // namespace rollcall::detail
