// However a stream is cut into reads, its frames come out whole, aligned and in order, in bounded memory.

#include <rollcall/error.h>

#include <algorithm>
#include <cstring>

#include "fuzz.h"
#include "net/framing.h"

using namespace rollcall;
using namespace rollcall::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr std::size_t kLimit = 1 << 30;
  constexpr std::size_t kCapacity = 16;
  if (size < 2) return 0;
  const std::size_t read_size = data[0] + 1;
  const std::size_t raw_after_frame = data[1] % 16;
  const std::string_view stream = test::as_text(data + 2, size - 2);

  FrameBuffer buffer(kCapacity);
  std::size_t taken = 0;
  const auto comes_next = [&](std::span<const std::byte> bytes) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    FUZZ_CHECK(stream.substr(taken, text.size()) == text);
    taken += text.size();
    return text;
  };
  try {
    for (std::size_t arrived = 0; arrived < stream.size();) {
      const std::span<std::byte> space = buffer.space();
      FUZZ_CHECK(!space.empty() && space.size() <= kCapacity + 4 * arrived);
      const std::size_t count = std::min({read_size, space.size(), stream.size() - arrived});
      std::memcpy(space.data(), stream.data() + arrived, count);
      buffer.commit(count);
      arrived += count;
      for (auto frame = buffer.take_frame(kLimit); !frame.empty(); frame = buffer.take_frame(kLimit)) {
        FUZZ_CHECK(reinterpret_cast<std::uintptr_t>(frame.data()) % 8 == 0);
        FUZZ_CHECK(is_one_frame(comes_next(frame)));
        comes_next(buffer.take_raw(raw_after_frame));
      }
    }
    comes_next(buffer.unread());
    FUZZ_CHECK(taken == stream.size());
  } catch (const Error& error) {
    FUZZ_CHECK(error.code() == ErrorCode::too_large || error.code() == ErrorCode::unavailable);
  }
  return 0;
}
