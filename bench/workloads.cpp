// The workloads that every system runs in the same way.

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <thread>

#include "harness.h"

namespace bench {
namespace {

constexpr Word kSampleStep = 16381;  // A prime, for about one word in 64 KiB.

Word sum_every(std::span<const Word> array, std::size_t step) {
  auto sum = static_cast<Word>(array.size()) + array.back();
  for (std::size_t i = 0; i < array.size(); i += step) sum += array[i] ^ static_cast<Word>(i);
  return sum;
}

// Calls `step` with 0, 1, 2... for the given time, and at least `fewest` times. Returns each call's seconds.
template <class Step>
std::vector<double> repeat(Seconds duration, std::size_t fewest, Step step) {
  std::vector<double> times(static_cast<std::size_t>(duration.count() * 4e6));  // Touched before the timing.
  times.clear();
  const auto start = Clock::now();
  for (auto last = start; last - start < duration || times.size() < fewest;) {
    step(static_cast<int>(times.size()));
    const auto now = Clock::now();
    times.push_back(Seconds(now - last).count());
    last = now;
  }
  return times;
}

double per_second(const std::vector<double>& times) {
  double total = 0;
  for (const double time : times) total += time;
  return static_cast<double>(times.size()) / total;
}

}  // namespace

double percentile(std::vector<double> samples, double fraction) {
  const auto place = samples.begin() + static_cast<long>(fraction * static_cast<double>(samples.size() - 1));
  std::nth_element(samples.begin(), place, samples.end());
  return *place;
}

void fill_array(std::span<Word> array, Word seed) {
  for (std::size_t i = 0; i < array.size(); ++i) array[i] = (static_cast<Word>(i) + seed) * 2654435761U;
  array.front() = 1;
}

Word checksum(std::span<const Word> array) { return sum_every(array, std::max<Word>(array.front(), 1)); }

std::span<const Word> result_array(const Cell& cell, int which) {
  static const auto arrays = [&] {
    std::array<std::vector<Word>, 2> made;
    for (Word seed = 0; seed < 2; ++seed) {
      made[seed].resize(cell.words());
      fill_array(made[seed], seed);
    }
    return made;
  }();
  return arrays.at(which);
}

void Client::add_many(int /*a*/, std::span<int> /*sums*/) {
  throw std::runtime_error("this system does not pipeline");
}

std::span<Word> Client::make_argument(std::size_t words) {
  argument_.resize(words);
  return argument_;
}

void measure(Client& client, const Cell& cell, const std::function<void()>& ready) {
  const auto time = [&](auto step) {
    repeat(cell.seconds / 5, 1, step);
    ready();
    return repeat(cell.seconds, 3, step);
  };
  const auto report_transfer = [&](const std::vector<double>& times) {
    report("bandwidth", per_second(times) * static_cast<double>(cell.bytes) / 1e9);
    report("p50", percentile(times, 0.5) * 1e6);
  };
  check(client.add(2, 3) == 5, "the first sum");

  if (cell.workload == "round_trip") {
    const auto times = time([&](int i) { check(client.add(i, 3) == i + 3, "a sum"); });
    report("p50", percentile(times, 0.5) * 1e6);
    report("p99", percentile(times, 0.99) * 1e6);
    report("rate", per_second(times) / 1e3);
  } else if (cell.workload == "pipelined") {
    std::array<int, 128> sums{};
    const auto times = time([&](int round) {
      client.add_many(round, sums);
      for (int i = 0; i < static_cast<int>(sums.size()); ++i) check(sums[i] == round + i, "a pipelined sum");
    });
    report("rate", per_second(times) * sums.size() / 1e3);
  } else if (cell.workload == "paced") {
    auto next = Clock::now();
    const auto call_on_time = [&](int i) {
      std::this_thread::sleep_until(next += std::chrono::milliseconds(1));
      check(client.add(i, 3) == i + 3, "a sum");
    };
    repeat(cell.seconds, 1, call_on_time);
    const Seconds before = cpu_time_of_workers();
    const auto calls = static_cast<double>(repeat(2 * cell.seconds, 1, call_on_time).size());
    report("cpu", (cpu_time_of_workers() - before).count() / calls * 1e6);
  } else if (cell.workload == "argument") {
    const std::span<Word> array = client.make_argument(cell.words());
    fill_array(array, 7);
    const auto put = [&](int i) {
      array.back() = i;
      check(client.put(array) == checksum(array), "an argument's checksum");
    };
    put(-1);
    array.front() = kSampleStep;
    report_transfer(time(put));
  } else if (cell.workload == "result") {
    check(std::ranges::equal(client.get(1), result_array(cell, 1)), "the first result");
    const std::array expected{sum_every(result_array(cell, 0), kSampleStep),
                              sum_every(result_array(cell, 1), kSampleStep)};
    const auto times = time([&](int i) {
      const std::span<const Word> result = client.get(i % 2);
      check(result.size() == cell.words() && sum_every(result, kSampleStep) == expected[i % 2], "a result");
    });
    report_transfer(times);
  } else {
    throw std::runtime_error("unknown workload '" + cell.workload + "'");
  }
}

void measure_all_reduce(const Cell& cell, int rank, const std::function<void(std::span<float>)>& sum) {
  // All workers must make the same number of calls, back to back, and the sums must stay within a float's
  // range.
  constexpr int kBatches = 3, kCalls = 15;
  std::vector<float> array(cell.bytes / sizeof(float));
  const auto pattern = [](std::size_t i) { return static_cast<float>(i % 251 + 1); };
  const double factor = cell.workers * (cell.workers + 1) / 2.0 * std::pow(cell.workers, kCalls - 1);
  std::vector<double> times;
  for (int batch = 0; batch < kBatches; ++batch) {
    for (std::size_t i = 0; i < array.size(); ++i) array[i] = pattern(i) * static_cast<float>(rank + 1);
    const std::vector<double> each = repeat(Seconds(0), kCalls, [&](int) { sum(array); });
    if (batch > 0)
      times.insert(times.end(), each.begin() + 1, each.end());  // The first waits for the others.
    for (std::size_t i = 0; i < array.size(); ++i)
      check(std::abs(array[i] / (pattern(i) * factor) - 1) < 1e-5, "a sum");
  }
  report("time", percentile(times, 0.5) * 1e3);
}

void measure_small_collective(const Cell& cell, int rank,
                              const std::function<void(std::span<float>)>& collective) {
  constexpr std::size_t kCalls = 20000;  // A number, not a time, since all workers must make equally many.
  std::vector<float> array(cell.bytes / sizeof(float));
  const auto step = [&](int i) {
    std::ranges::fill(array, static_cast<float>(i + rank));
    collective(array);
    const int sum = cell.workers * i + cell.workers * (cell.workers - 1) / 2;
    check(std::ranges::count(array, static_cast<float>(sum)) == std::ssize(array), "a sum");
  };
  repeat(Seconds(0), kCalls / 10, step);
  report("time", 1e6 / per_second(repeat(Seconds(0), kCalls, step)));
}

}  // namespace bench
