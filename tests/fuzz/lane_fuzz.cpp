// A lane's reader. The input gives entries for a writer to frame, and then damage to do to what it wrote.
#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>

#include "fuzz.h"
#include "rpc/transports/lane_reader.h"
#include "rpc/transports/lane_writer.h"

namespace {

using namespace rollcall::detail;

constexpr std::uint64_t kLimit = 70'000;

class Pipe final : public ByteStream {
 public:
  std::size_t read(std::span<std::byte> space) override {
    const std::size_t count = std::min({space.size(), bytes.size() - position, most_per_read});
    std::copy_n(bytes.data() + position, count, space.data());
    position += count;
    return count;
  }
  std::size_t write(std::span<const ByteSpan> parts) override {
    const std::size_t before = bytes.size();
    for (const ByteSpan part : parts) bytes.insert(bytes.end(), part.begin(), part.end());
    return bytes.size() - before;
  }
  short prepare_to_sleep(bool) override { return 0; }
  int descriptor() const override { return -1; }
  std::size_t piece_size() const override { return 3001; }
  std::size_t batch_size() const override { return 2; }
  std::string_view name() const override { return "pipe"; }

  std::vector<std::byte> bytes;
  std::size_t position = 0;
  std::size_t most_per_read = 1;
};

struct Counter final : LaneReader::Listener {
  void on_message(const LaneEntry& entry, Payload&& payload) override {
    FUZZ_CHECK(payload.size() == entry.size && (entry.size <= kLimit || entry.failure != 0));
    ++messages;
  }
  void on_too_large(const LaneEntry& entry, const std::string&) override {
    FUZZ_CHECK(entry.size > kLimit);
    ++messages;
  }
  int messages = 0;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  Pipe pipe;
  LaneWriter writer(pipe);
  const int messages = input.ConsumeIntegralInRange(0, 4);
  for (int id = 0; id < messages; ++id) {
    Payload payload;
    const auto bytes = input.ConsumeIntegralInRange<std::size_t>(0, input.ConsumeBool() ? 80'000 : 100);
    std::fill_n(payload.extend(bytes), bytes, std::byte{0});
    writer.enqueue({.kind = LaneEntry::Kind::call, .id = static_cast<std::uint64_t>(id)}, std::move(payload));
    if (input.ConsumeBool()) writer.write_some();
  }
  while (writer.write_some()) {
  }
  pipe.most_per_read = input.ConsumeIntegralInRange<std::size_t>(1 + pipe.bytes.size() / 200, 100'000);
  bool damaged = false;
  for (; input.remaining_bytes() > 0 && !pipe.bytes.empty(); damaged = true) {
    const auto where = input.ConsumeIntegralInRange<std::size_t>(0, pipe.bytes.size() - 1);
    pipe.bytes[where] = std::byte{input.ConsumeIntegral<std::uint8_t>()};
  }

  Counter counter;
  LaneReader reader(pipe, counter, kLimit);
  try {
    while (reader.read_some()) {
    }
  } catch (const rollcall::Error&) {
    FUZZ_CHECK(damaged);
  }
  FUZZ_CHECK(damaged || counter.messages == messages);
  return 0;
}
