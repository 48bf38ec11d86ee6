#pragma once

#include <rollcall/detail/payload.h>

#include <optional>
#include <string>

#include "net/framing.h"
#include "rpc/transports/byte_stream.h"
#include "rpc/transports/lane_message.h"
#include "rpc/values/shared_transfer.h"

namespace rollcall::detail {

/// Turns a lane's bytes into whole messages. One thread at a time.
class LaneReader {
 public:
  class Listener {
   public:
    virtual void on_message(const LaneEntry& entry, Payload&& payload) = 0;

    /// In place of on_message(), for a payload that could not be taken and has been skipped.
    virtual void on_too_large(const LaneEntry& entry, const std::string& reason) = 0;

    /// After ByteStream::take_descriptor().
    virtual void on_descriptor_taken() {}

   protected:
    ~Listener() = default;
  };

  LaneReader(ByteStream& stream, Listener& listener, std::uint64_t payload_limit)
      : stream_(stream), listener_(listener), payload_limit_(payload_limit) {}

  /// Reads a bounded amount and passes on what it completes. True if anything was read. Throws an Error if
  /// the stream has ended or breaks the format.
  bool read_some();

  bool is_within_payload() const { return partial_.has_value(); }

 private:
  struct Partial {
    LaneEntry entry;
    Payload payload;
    std::optional<std::string> refusal;
    std::uint64_t received = 0;
  };

  /// The payload that the next piece_left_ bytes belong to.
  std::optional<Partial>& arriving() { return following_ ? following_ : partial_; }

  void parse_buffer();
  void parse_frame(ByteSpan frame);
  void take_entry(const LaneEntry& entry, ByteSpan& data);
  std::optional<std::string> reserve(const LaneEntry& entry, Payload& payload) const;
  void advance_piece(std::size_t count);
  void deliver(const LaneEntry& entry, Payload&& payload);
  void deliver_with_shared_arrays(const LaneEntry& entry, Payload&& payload);
  void refuse(const LaneEntry& entry, const std::string& reason);
  void take_shared_arrays(std::uint64_t id, const Payload& list);

  ByteStream& stream_;
  Listener& listener_;
  const std::uint64_t payload_limit_;
  FrameBuffer buffer_{std::size_t{16} << 10};
  std::optional<Partial> partial_;
  std::optional<Partial>
      following_;  // One that follows its frame whole, perhaps between two pieces of partial_.
  std::size_t padding_left_ = 0;
  std::uint64_t piece_left_ = 0;
  SharedReceiver shared_;
  std::map<std::uint64_t, std::vector<SharedReceiver::Array>> early_arrays_;  // By the id of their message.
};

}  // namespace rollcall::detail
