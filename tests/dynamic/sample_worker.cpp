// A C++ worker for the tests of `rollcall call` and of Python. It serves until every worker is in shutdown(),
// or, with the argument "stay", until it is killed.
#include <rollcall/rollcall.h>
#include <rollcall/stream.h>
#include <rollcall/tensor.h>
#include <unistd.h>

#include <iostream>
#include <numeric>

#include "../support/sample_types.h"

using namespace rollcall;

namespace {

int add(int a, int b) { return a + b; }
ROLLCALL_REGISTER(add);

double sum(std::span<const float> values) { return std::accumulate(values.begin(), values.end(), 0.0); }
ROLLCALL_REGISTER(sum);

std::string letters(int count) {
  std::string text(count, 'x');
  return text;
}
ROLLCALL_REGISTER(letters);

void refuse() { throw std::runtime_error("not today"); }
ROLLCALL_REGISTER(refuse);

Future<void> never() {
  static const Promise<void> promise;
  return promise.future();
}
ROLLCALL_REGISTER(never);

Stream<std::string> count(int limit) {
  for (int i = 0; i < limit; ++i) co_yield std::to_string(i);
}
ROLLCALL_REGISTER(count);

struct Tally {
  explicit Tally(int start) : total(start) {}
  int increase(int by) { return total += by; }
  int total;
};

}  // namespace

ROLLCALL_REGISTER_CLASS(Tally, Tally(int), increase);

namespace {

int increase_through(const RRef<Tally>& tally) { return tally.rpc_sync(&Tally::increase, 100); }
ROLLCALL_REGISTER(increase_through);

// Uses rank 0's Python class and generator as if they were C++.
int use_python() {
  int total = remote<Tally>(0, 5).rpc_sync(&Tally::increase, 2);
  for (const std::int64_t item : rpc_sync(0, Function<Stream<std::int64_t>(std::int64_t)>("squares"), 4))
    total += static_cast<int>(item);
  return total;
}
ROLLCALL_REGISTER(use_python);

// "echo_NAME" returns its argument, and "relay_NAME" has rank 0's "echo_NAME" return it.
template <class T>
void serve_echo(const std::string& name) {
  serve(Function<T(T)>("echo_" + name), [](T value) { return value; });
  serve(Function<T(T)>("relay_" + name),
        [name](const T& value) { return rpc_sync(0, Function<T(T)>("echo_" + name), value); });
}

struct Point {
  std::int32_t x = 0;
  float y = 0;
  auto operator<=>(const Point&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};
ROLLCALL_FIELDS(Point, x, y)

enum class Side { left, right };

using Numbers = std::tuple<bool, char, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                           std::uint16_t, std::uint32_t, std::uint64_t, Float16, BFloat16, float, double,
                           std::complex<float>, std::complex<double>, Side>;
using Containers = std::tuple<std::string, std::vector<std::uint8_t>, std::vector<float>,
                              std::vector<Float16>, std::vector<std::vector<std::int16_t>>, std::set<Point>,
                              std::map<std::string, std::optional<Point>>,
                              std::variant<std::int64_t, std::string, Point>, test::Tree>;

}  // namespace

int main(int argc, char**) {
  serve_echo<Numbers>("numbers");
  serve_echo<Containers>("containers");
  serve_echo<Tensor>("tensor");
  serve(Function<test::Everything(test::Everything)>("echo_everything"),
        [](test::Everything value) { return value; });
  using Times = std::pair<std::chrono::system_clock::time_point, std::vector<long double>>;
  serve(Function<Times(Times)>("echo_times"), [](Times value) { return value; });
  init_rpc();
  std::cout << "ready" << std::endl;
  if (argc > 1) ::pause();
  shutdown();
}
