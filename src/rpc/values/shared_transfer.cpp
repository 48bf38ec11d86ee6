#include "rpc/values/shared_transfer.h"

#include <fcntl.h>
#include <rollcall/buffer.h>

#include <algorithm>

#include "base/fork.h"
#include "base/mutex.h"
#include "rpc/values/mapped_segment.h"

namespace rollcall::detail {
namespace {

std::size_t filler_for(std::size_t array_size) { return array_size % kBlockAlignment; }

// This process as a receiver of its own arrays. It maps its segments a second time, as any other would.
struct InProcessSink final : SegmentSink {
  bool send_segment(int descriptor) override try {
    Fd file(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
    const MutexLock lock(mutex);
    receiver.add_segment(std::move(file));
    return true;
  } catch (const Error&) {
    return false;
  }

  void forget_segment(std::uint64_t id) override {
    const MutexLock lock(mutex);
    receiver.forget_segment(id);
  }

  Mutex mutex;
  SharedReceiver receiver ROLLCALL_GUARDED_BY(mutex);
};

struct OwnSink {
  const std::shared_ptr<InProcessSink> sink = std::make_shared<InProcessSink>();
};

}  // namespace

std::vector<SharedSplice> lend_shared_arrays(const Payload& payload, const std::shared_ptr<SegmentSink>& sink,
                                             Payload& rest) {
  OwnSharedBlocks* const blocks = OwnSharedBlocks::instance();
  std::vector<SharedSplice> splices;  // Their positions are first the indexes of their parts.
  for (std::size_t index = 1; blocks != nullptr && index < payload.part_count(); index += 2) {
    if (payload.part(index).size() < Payload::kLarge) continue;
    if (const auto array = blocks->lend(payload.part(index), sink)) splices.push_back({index, *array});
  }
  auto next = splices.begin();
  for (std::size_t index = 0; !splices.empty() && index < payload.part_count(); ++index) {
    const std::span<const std::byte> part = payload.part(index);
    if (next != splices.end() && next->position == index) {
      next++->position = rest.size();
      std::fill_n(rest.extend(filler_for(part.size())), filler_for(part.size()), std::byte{0});
    } else if (part.size() >= Payload::kLarge) {
      rest.splice(part, payload.owner_of_part(index));
    } else {
      std::copy(part.begin(), part.end(), rest.extend(part.size()));
    }
  }
  return splices;
}

void deliver_in_process(Payload& payload) {
  if (payload.part_count() == 1) return;
  const std::shared_ptr<InProcessSink>& sink = per_process<OwnSink>().sink;
  Payload rest;
  std::vector<SharedReceiver::Array> arrays;
  for (const SharedSplice& splice : lend_shared_arrays(payload, sink, rest)) {
    const MutexLock lock(sink->mutex);
    arrays.push_back(sink->receiver.take(splice));
  }
  if (arrays.empty()) return payload.flatten();
  rest.flatten();
  Payload whole = SharedReceiver::join(rest, arrays);
  whole.references() = std::move(payload.references());
  payload = std::move(whole);
}

void SharedReceiver::add_segment(Fd file) {
  const auto segment = std::make_shared<MappedSegment>(std::move(file));
  segments_[segment->id()] = segment;
}

SharedReceiver::Array SharedReceiver::take(const SharedSplice& splice) {
  const auto segment = segments_.find(splice.array.segment);
  if (segment == segments_.end())
    throw Error(ErrorCode::unavailable, "a shared array lies in no known segment");
  std::shared_ptr<const std::byte> first = segment->second->hold(splice.array);
  return {splice.position, {first.get(), splice.array.size}, std::move(first)};
}

Payload SharedReceiver::join(const Payload& rest, const std::vector<Array>& arrays) {
  std::shared_ptr<std::byte> block = rest.block();
  if (!block) rest.copy_to((block = allocate_block(rest.size())).get(), 0, rest.size());
  Payload whole;
  std::size_t done = 0;
  const auto add_rest_until = [&](std::uint64_t end, std::size_t filler) {
    if (end < done || end > rest.size() || filler > rest.size() - end)
      throw Error(ErrorCode::unavailable, "a shared array lies outside its payload");
    whole.splice({block.get() + done, end - done}, block);
    done = end + filler;
  };
  for (const Array& array : arrays) {
    add_rest_until(array.position, filler_for(array.bytes.size()));
    whole.splice(array.bytes, array.owner);
  }
  add_rest_until(rest.size(), 0);
  return whole;
}

}  // namespace rollcall::detail
