#pragma once

#include <rollcall/detail/payload.h>

#include <map>
#include <vector>

#include "base/system.h"
#include "rpc/values/shared_memory.h"

// How a payload's shared arrays are taken out by its sender, and put back by its receiver.
namespace rollcall::detail {

/// A shared array that belongs at a position in what is left of its payload. As many filler bytes stand there
/// as keep the rest aligned.
struct SharedSplice {
  std::uint64_t position = 0;
  SharedArray array;
};

/// Lends the payload's shared arrays to the sink's receiver, and returns them. If there are any, the empty
/// `rest` becomes the payload without them, which borrows what the payload has borrowed.
std::vector<SharedSplice> lend_shared_arrays(const Payload& payload, const std::shared_ptr<SegmentSink>& sink,
                                             Payload& rest);

/// Makes a payload into what a receiver in this process gets, which shares no writable memory with the
/// sender.
void deliver_in_process(Payload& payload);

class MappedSegment;

/// The segments that have come from one owner. One thread at a time; what it returns is safe for any.
class SharedReceiver {
 public:
  /// Throws `unavailable` if that is no segment, or cannot be mapped.
  void add_segment(Fd file);
  bool has_segment(std::uint64_t id) const { return segments_.contains(id); }
  void forget_segment(std::uint64_t id) { segments_.erase(id); }

  /// An array that has arrived. Its block is held until the owner pointer is dropped.
  struct Array {
    std::uint64_t position;
    std::span<const std::byte> bytes;
    std::shared_ptr<const void> owner;
  };

  /// Throws `unavailable` if it lies in no known segment.
  Array take(const SharedSplice& splice);

  /// The whole payload again. Throws `unavailable` if the positions do not fit.
  static Payload join(const Payload& rest, const std::vector<Array>& arrays);

 private:
  std::map<std::uint64_t, std::shared_ptr<MappedSegment>> segments_;
};

}  // namespace rollcall::detail
