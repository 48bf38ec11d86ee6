#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "net/connection.h"

namespace rollcall::detail {

/// Bytes that a table and the replies on their way out hold together. Nobody changes them while they are
/// shared.
using SharedBytes = std::shared_ptr<std::string>;

inline SharedBytes share(std::string bytes) { return std::make_shared<std::string>(std::move(bytes)); }

/// Bytes that wait for a socket. Long values are referred to, so that one sent to ten thousand clients is in
/// memory once.
class OutputQueue {
 public:
  void append(std::string_view bytes);
  void append(const SharedBytes& bytes);

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  /// Sends as much as the socket takes, and returns how much. Throws SystemError if the connection is broken.
  std::size_t send_to(net::Connection& connection);

  /// Empties the queue into one string.
  std::string take_all();

 private:
  void drop(std::size_t count);

  std::deque<SharedBytes> pieces_;
  std::string tail_;      // Follows the pieces, and gathers short strings.
  std::size_t sent_ = 0;  // Of the first piece, or of the tail if there is none.
  std::size_t size_ = 0;
};

}  // namespace rollcall::detail
