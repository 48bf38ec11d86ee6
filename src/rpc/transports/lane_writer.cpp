#include "rpc/transports/lane_writer.h"

#include <capnp/message.h>

#include <algorithm>
#include <cstring>

#include "schema/lane.capnp.h"

namespace rollcall::detail {
namespace {

constexpr std::size_t kBytesWorthAWrite = std::size_t{16} << 10;
constexpr std::size_t kMostEntriesPerFrame = 256;
constexpr int kMostWritesPerTurn = 4;

void append_lane_frame(std::vector<std::byte>& out, std::span<const LaneEntry> entries, ByteSpan data) {
  constexpr std::size_t kWord = sizeof(capnp::word);
  // The root pointer, the Frame, the list's tag and elements, and the data.
  const std::size_t words = 1 + capnp::sizeInWords<wire::Frame>() + 1 +
                            entries.size() * capnp::sizeInWords<wire::Entry>() +
                            (data.size() + kWord - 1) / kWord;
  const std::array<std::uint32_t, 2> segment_table{0, static_cast<std::uint32_t>(words)};
  const std::size_t start = out.size();
  out.resize(start + sizeof segment_table + words * kWord);
  std::memcpy(&out[start], segment_table.data(), sizeof segment_table);

  capnp::FlatMessageBuilder message(
      {reinterpret_cast<capnp::word*>(&out[start + sizeof segment_table]), words});
  auto frame = message.initRoot<wire::Frame>();
  auto list = frame.initEntries(entries.size());
  for (unsigned i = 0; i < entries.size(); ++i) {
    const LaneEntry& entry = entries[i];
    auto item = list[i];
    item.setKind(static_cast<wire::Entry::Kind>(entry.kind));
    item.setInPieces(entry.in_pieces);
    item.setTookNoCredit(entry.took_no_credit);
    item.setFollowsFrame(entry.follows_frame);
    item.setFailure(entry.failure);
    item.setId(entry.id);
    item.setSize(entry.size);
    item.setFunction(entry.function);
    item.setSignature(entry.signature);
    item.setTimeoutNanoseconds(entry.timeout_nanoseconds);
  }
  if (!data.empty()) frame.setData({reinterpret_cast<const kj::byte*>(data.data()), data.size()});
}

}  // namespace

void LaneWriter::attach_payload(Payload&& payload) {
  LaneEntry& entry = batch_.back();
  entry.size = payload.size();
  const bool is_large = entry.in_pieces = entry.size >= Payload::kLarge;
  if (is_large) {
    large_.push_back({entry, std::move(payload)});
    large_bytes_ += entry.size;
    batch_.pop_back();
  } else if (entry.size >= Payload::kMedium) {
    entry.follows_frame = true;
    seal_batch();
    for (std::size_t index = 0; index < payload.part_count(); ++index)
      sealed_.insert(sealed_.end(), payload.part(index).begin(), payload.part(index).end());
    sealed_.resize(padded_size(sealed_.size()));
  } else {
    batch_data_.insert(batch_data_.end(), payload.bytes().begin(), payload.bytes().end());
  }
  if (is_large || batch_.size() >= stream_.batch_size() ||
      batch_data_.size() + sealed_.size() >= kBytesWorthAWrite) {
    full_batch_.store(true, std::memory_order_relaxed);
  }
  if (batch_.size() >= kMostEntriesPerFrame || batch_data_.size() >= Payload::kLarge) seal_batch();
  if (is_large || batch_.empty()) measure_unsent();  // The open batch is small, and counts once it is sealed.
}

void LaneWriter::measure_unsent() {
  const std::uint64_t unsent = large_bytes_ + sealed_.size();
  if (!over_window_.load(std::memory_order_relaxed)) {
    if (unsent > window_) over_window_ = true;
  } else if (unsent <= window_ / 2) {
    over_window_ = false;
    made_room_ = true;
  }
}

void LaneWriter::seal_batch() {
  if (batch_.empty()) return;
  append_lane_frame(sealed_, batch_, batch_data_);
  batch_.clear();
  batch_data_.clear();
}

bool LaneWriter::start_next_write(bool with_piece) {
  std::size_t piece_size = 0;
  parts_hold_piece_ = with_piece && !large_.empty();
  if (parts_hold_piece_) {
    const Large& large = large_.front();
    const std::size_t left = large.entry.size - large.framed;
    // A short tail joins the last piece, as a payload is often a round size plus a little.
    piece_size = left < stream_.piece_size() + Payload::kLarge ? left : stream_.piece_size();
    if (large.framed == 0) batch_.push_back(large.entry);
    batch_.push_back({.kind = LaneEntry::Kind::piece, .id = large.entry.id, .size = piece_size});
  }
  seal_batch();
  full_batch_.store(false, std::memory_order_relaxed);
  if (sealed_.empty()) return false;
  frames_.swap(sealed_);
  sealed_.clear();
  if (sealed_.capacity() > 4 * kLargestLaneFrame) sealed_.shrink_to_fit();
  parts_.emplace_back(frames_);
  if (parts_hold_piece_) {
    Large& large = large_.front();
    large.payload.gather(large.framed, piece_size, parts_);
    large.framed += piece_size;
  }
  return true;
}

bool LaneWriter::write_some() {
  std::list<Large> finished;  // Freed after the lock, since a Buffer's owner is user code.
  SpinMutexLock lock(mutex_);
  if (writing_ || closed_) return false;  // The thread that is writing looks again before it leaves.
  bool moved = false;
  bool piece_allowed = true;
  for (int turn = 0; turn < kMostWritesPerTurn && waiting_for_writer_ == 0; ++turn) {
    if (out_of_memory_) throw Error(ErrorCode::unavailable, "there was no memory to queue a message");
    if (parts_.empty()) {
      if (!start_next_write(piece_allowed)) break;
      piece_allowed = piece_allowed && !parts_hold_piece_;
    }
    writing_ = true;
    lock.unlock();
    std::exception_ptr failure;
    try {
      const std::size_t written = stream_.write(parts_);
      moved = moved || written != 0;
      advance(written);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    writing_ = false;
    if (waiting_for_writer_ > 0) writer_left_.notify_all();
    if (failure) std::rethrow_exception(failure);
    if (!parts_.empty()) break;
    if (std::exchange(parts_hold_piece_, false) && large_.front().framed == large_.front().entry.size) {
      large_bytes_ -= large_.front().entry.size;
      finished.splice(finished.end(), large_, large_.begin());
    }
  }
  measure_unsent();
  const bool backlog = !parts_.empty() || !large_.empty() || !sealed_.empty() || !batch_.empty();
  if (backlog != backlog_.load(std::memory_order_relaxed)) backlog_ = backlog;
  return moved;
}

void LaneWriter::advance(std::size_t count) {
  auto part = parts_.begin();
  for (; part != parts_.end() && count >= part->size(); ++part) count -= part->size();
  if (part != parts_.end()) *part = part->subspan(count);
  parts_.erase(parts_.begin(), part);
}

void LaneWriter::wait_for_writer(SpinMutexLock& lock) {
  ++waiting_for_writer_;
  writer_left_.wait(lock, [this]() ROLLCALL_REQUIRES(mutex_) { return !writing_; });
  --waiting_for_writer_;
}

void LaneWriter::withdraw(std::uint64_t id) {
  const auto find = [&]() ROLLCALL_REQUIRES(mutex_) {
    return std::ranges::find(large_, id, [](const Large& large) { return large.entry.id; });
  };
  std::list<Large> withdrawn;
  SpinMutexLock lock(mutex_);
  if (find() == large_.end()) return;
  wait_for_writer(lock);
  const auto large = find();
  if (large == large_.end()) return;
  try {
    if (large == large_.begin() && std::exchange(parts_hold_piece_, false)) {
      // The piece has been announced, so the rest of it still goes, from a copy.
      advance(stream_.recall());
      std::vector<std::byte> rest;
      for (const ByteSpan part : parts_) rest.insert(rest.end(), part.begin(), part.end());
      frames_.swap(rest);
      parts_.assign(frames_.empty() ? 0 : 1, frames_);
    }
    if (large->framed < large->entry.size) batch_.push_back({.kind = LaneEntry::Kind::abandon, .id = id});
  } catch (const std::bad_alloc&) {
    out_of_memory_ = true;
  }
  large_bytes_ -= large->entry.size;
  withdrawn.splice(withdrawn.end(), large_, large);
  measure_unsent();
}

void LaneWriter::close() {
  std::list<Large> dropped;
  SpinMutexLock lock(mutex_);
  closed_ = true;
  wait_for_writer(lock);
  stream_.recall();
  parts_.clear();
  parts_hold_piece_ = false;
  dropped.swap(large_);
  backlog_ = false;
}

}  // namespace rollcall::detail
