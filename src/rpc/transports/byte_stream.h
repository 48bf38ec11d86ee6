#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "net/connection.h"

namespace rollcall::detail {

using ByteSpan = std::span<const std::byte>;

/// The ordered bytes under a lane. Nothing blocks; an ended or corrupt stream throws `unavailable`.
/// One thread may be reading, which includes prepare_to_sleep(), while another is writing.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  /// Returns how many bytes it read, which may be none.
  virtual std::size_t read(std::span<std::byte> space) = 0;

  /// Returns how many bytes it took. With shared memory the peer may go on copying the rest straight from
  /// the caller's memory, so the next write must start with those bytes, at the same addresses, unless
  /// recall() comes first.
  virtual std::size_t write(std::span<const ByteSpan> parts) = 0;

  /// Ends the peer's access to what the last write left over, and returns how much of that it has taken
  /// since.
  virtual std::size_t recall() { return 0; }

  /// The poll() events on descriptor() that announce input, or also room; 0 if there is no need to wait.
  virtual short prepare_to_sleep(bool wants_room) = 0;
  virtual int descriptor() const = 0;

  /// From any thread: passes a descriptor to the peer, who has it before any bytes that are written later.
  /// False if this stream cannot, or cannot now.
  virtual bool send_descriptor(int /*descriptor*/) { return false; }

  /// For the reading thread: the next descriptor that has come. It may use up wake-ups. Throws if there is
  /// none.
  virtual Fd take_descriptor() { throw Error(ErrorCode::unavailable, "this lane carries no shared memory"); }

  /// From any thread: ends the stream, which wakes whoever sleeps on its descriptor at either end.
  virtual void shut_down() {}

  /// How much of a large payload to send before small messages get a turn.
  virtual std::size_t piece_size() const = 0;

  /// How many small messages are worth a write. Fewer let the other side start sooner.
  virtual std::size_t batch_size() const = 0;

  virtual std::string_view name() const = 0;
};

/// When a large array is read straight from the sender's memory, where the kernel allows that.
enum class SingleCopy { never, when_faster, always };

std::unique_ptr<ByteStream> make_tcp_stream(net::Connection connection);

/// Makes the memory of a shared-memory lane and hands it over the Unix socket, which from then on only
/// wakes the peer and reports its death.
std::unique_ptr<ByteStream> offer_shm_stream(net::Connection connection, SingleCopy single_copy);

/// Takes that memory from a socket that is readable.
std::unique_ptr<ByteStream> accept_shm_stream(net::Connection connection, SingleCopy single_copy);

}  // namespace rollcall::detail
