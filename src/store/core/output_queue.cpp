#include "store/core/output_queue.h"

#include <array>
#include <utility>

namespace rollcall::detail {

void OutputQueue::append(std::string_view bytes) {
  // Closing a long tail lets it be freed once it is sent, even if the queue never runs empty.
  constexpr std::size_t kLongTail = 64 << 10;
  if (tail_.size() >= kLongTail) pieces_.push_back(share(std::exchange(tail_, {})));
  tail_ += bytes;
  size_ += bytes.size();
}

void OutputQueue::append(const SharedBytes& bytes) {
  constexpr std::size_t kWorthSharing = 256;
  if (bytes->size() < kWorthSharing) return append(*bytes);
  if (!tail_.empty()) pieces_.push_back(share(std::exchange(tail_, {})));
  pieces_.push_back(bytes);
  size_ += bytes->size();
}

std::size_t OutputQueue::send_to(net::Connection& connection) {
  const std::size_t before = size_;
  while (!empty()) {
    std::array<iovec, 256> parts;
    std::size_t count = 0;
    for (std::size_t i = 0; i <= pieces_.size() && i < parts.size(); ++i) {
      std::string& piece = i < pieces_.size() ? *pieces_[i] : tail_;
      const std::size_t skipped = i == 0 ? sent_ : 0;
      parts[count++] = {piece.data() + skipped, piece.size() - skipped};
    }
    const std::size_t sent = connection.send(std::span(parts).first(count));
    if (sent == 0) break;
    drop(sent);
  }
  return before - size_;
}

std::string OutputQueue::take_all() {
  std::string bytes;
  for (const SharedBytes& piece : pieces_) bytes += *piece;
  bytes += tail_;
  bytes.erase(0, sent_);
  drop(size_);
  return bytes;
}

void OutputQueue::drop(std::size_t count) {
  constexpr std::size_t kIdleCapacity = 4096;
  size_ -= count;
  sent_ += count;
  while (!pieces_.empty() && sent_ >= pieces_.front()->size()) {
    sent_ -= pieces_.front()->size();
    pieces_.pop_front();
  }
  if (!empty()) return;
  sent_ = 0;
  tail_.clear();
  if (tail_.capacity() > kIdleCapacity) tail_.shrink_to_fit();
}

}  // namespace rollcall::detail
