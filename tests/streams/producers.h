#pragma once

#include <rollcall/stream.h>

#include <numeric>

#include "careless/fixtures.h"

namespace rollcall::test {

inline constexpr Function<Stream<int>()> kNumbers{"numbers"};

/// Three batches and the item that is being yielded.
inline constexpr int kMostAhead = 3 * 1024 + 1;

inline Stream<int> count(int items) {
  for (int i = 0; i < items; ++i) co_yield i;
}
ROLLCALL_REGISTER(count);

/// What a test sees of an endless generator.
struct Progress {
  Stream<int> generate() {
    const std::shared_ptr<void> guard(nullptr, [this](void*) { destroyed.set(); });
    for (started.set();;) co_yield produced++;
  }

  std::atomic<int> produced{0};
  Event started;
  Event destroyed;
};

inline std::vector<int> first_numbers(int size) {
  std::vector<int> numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Appends to `items` until the stream ends or throws.
inline void read_into(std::vector<int>& items, const Stream<int>& stream) {
  for (const int item : stream) items.push_back(item);
}

inline std::vector<int> read_all(const Stream<int>& stream) {
  std::vector<int> items;
  read_into(items, stream);
  return items;
}

inline Future<long> sum_of(Stream<int> stream) {
  long sum = 0;
  for (;;) {
    const Future<std::optional<int>> next = stream.next();
    const std::optional<int> item = co_await next;
    if (!item) co_return sum;
    sum += *item;
  }
}

/// Encoding one that is negative throws half-way, and so does decoding 13.
struct Touchy {
  int value;
};

}  // namespace rollcall::test

template <>
struct rollcall::Codec<rollcall::test::Touchy> {
  static std::string describe() { return "touchy"; }
  static void encode(Writer& out, test::Touchy item) {
    out.write(item.value);
    if (item.value < 0) throw std::domain_error("negative");
  }
  static test::Touchy decode(Reader& in) {
    const int value = in.read<int>();
    if (value == 13) in.fail("it is unlucky");
    return {value};
  }
};
