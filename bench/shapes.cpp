#include "shapes.h"

#include <rollcall/rollcall.h>
#include <rollcall/stream.h>
#include <rollcall/tensor.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>

namespace bench {
namespace {

using namespace std::chrono_literals;
using rollcall::Tensor;
using NamedTensors = std::map<std::string, Tensor>;

constexpr auto kHandlerTime = 20us;

constexpr rollcall::Function<Word(Tensor)> kSumTensor{"sum_tensor"};
constexpr rollcall::Function<Word(NamedTensors)> kSumNamed{"sum_named"};
constexpr rollcall::Function<rollcall::Stream<int>(int)> kCount{"count"};
constexpr rollcall::Function<int(int)> kEcho{"echo"};
constexpr rollcall::Function<int(int)> kCompute{"compute"};

Tensor filled(Tensor tensor, Word seed) {
  fill_array(tensor.as<Word>(), seed);
  tensor.as<Word>().front() = 16381;  // About one word in 64 KiB is checked.
  return tensor;
}

Word checksum_all(const NamedTensors& tensors) {
  Word sum = 0;
  for (const auto& [name, tensor] : tensors) sum += checksum(tensor.as<Word>());
  return sum;
}

// The median seconds of each action.
std::pair<double, double> time_in_turns(const std::function<void()>& first,
                                        const std::function<void()>& second) {
  constexpr int kTurns = 5, kRuns = 4;
  std::array<std::vector<double>, 2> times;
  for (int turn = 0; turn < 2 * kTurns; ++turn) {
    const std::function<void()>& action = turn % 2 == 0 ? first : second;
    action();
    for (int run = 0; run < kRuns; ++run) times.at(turn % 2).push_back(seconds_of(action));
  }
  return {percentile(times[0], 0.5), percentile(times[1], 0.5)};
}

std::function<void()> sending(int server, const Tensor& tensor) {
  return [=, expected = checksum(tensor.as<Word>())] {
    check(rollcall::rpc_sync(server, kSumTensor, tensor) == expected, "a tensor's checksum");
  };
}

void call_in_rounds(int server, const rollcall::Function<int(int)>& function, int calls, int at_once) {
  std::vector<rollcall::Future<int>> round;
  for (int made = 0; made < calls; made += at_once, round.clear()) {
    for (int i = 0; i < at_once; ++i) round.push_back(rollcall::rpc_async(server, function, i));
    for (int i = 0; i < at_once; ++i) check(round[i].get() == i, "an answer");
  }
}

void measure_named_arrays(int server) {
  constexpr std::int64_t kArrays = 2000, kWords = 8192;
  NamedTensors named;
  for (Word i = 0; i < kArrays; ++i)
    named["layer." + std::to_string(i) + ".weight"] = filled(Tensor(rollcall::DType::u32, {kWords}), i);
  const auto [many, one] = time_in_turns(
      [&, expected = checksum_all(named)] {
        check(rollcall::rpc_sync(server, kSumNamed, named) == expected, "a checksum");
      },
      sending(server, filled(Tensor(rollcall::DType::u32, {kArrays * kWords}), 0)));
  report("bandwidth", kArrays * kWords * sizeof(Word) / many / 1e9);
  report("ratio", one / many);
}

void measure_shared_tensor(int server) {
  constexpr std::int64_t kWords = 16 << 20;
  const auto [shared, copied] =
      time_in_turns(sending(server, filled(Tensor::shared(rollcall::DType::u32, {kWords}), 1)),
                    sending(server, filled(Tensor(rollcall::DType::u32, {kWords}), 2)));
  report("p50", shared * 1e6);
  report("ratio", copied / shared);
}

void measure_stream(int server) {
  constexpr int kItems = 128 * 200;
  const auto read_stream = [&] {
    int expected = 0;
    for (const int item : rollcall::rpc_sync(server, kCount, kItems)) check(item == expected++, "an item");
    check(expected == kItems, "the number of items");
  };
  const auto [streamed, called] =
      time_in_turns(read_stream, [server] { call_in_rounds(server, kEcho, kItems, 128); });
  report("rate", kItems / streamed / 1e3);
  report("ratio", called / streamed);
}

// Processes that compute for as long as this object lives.
class Crowd {
 public:
  Crowd() {
    for (pid_t& pid : pids_) {
      check((pid = fork()) >= 0, "fork's result");
      if (pid != 0) continue;
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      for (;;) Clock::now();
    }
  }
  Crowd(const Crowd&) = delete;
  ~Crowd() {
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
    for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
  }

 private:
  std::array<pid_t, 4> pids_{};
};

void measure_crowded(int server) {
  constexpr int kCalls = 200'000;
  const auto call = [server] { call_in_rounds(server, kEcho, kCalls, 20); };
  const double alone = seconds_of(call);
  const Crowd crowd;
  const double crowded = seconds_of(call);
  report("rate", kCalls / crowded / 1e3);
  report("ratio", crowded / alone);
}

// It counts only the time within handlers, not the server's polling.
void measure_busy_handlers(int server) {
  constexpr int kCalls = 128 * 100;
  call_in_rounds(server, kCompute, kCalls / 10, 128);
  report("cores", Seconds(kCalls * kHandlerTime).count() /
                      seconds_of([server] { call_in_rounds(server, kCompute, kCalls, 128); }));
}

}  // namespace

void serve_shapes() {
  rollcall::serve(kSumTensor, [](const Tensor& tensor) { return checksum(tensor.as<Word>()); });
  rollcall::serve(kSumNamed, checksum_all);
  rollcall::serve(kCount, [](int items) -> rollcall::Stream<int> {
    for (int i = 0; i < items; ++i) co_yield i;
  });
  rollcall::serve(kEcho, [](int value) { return value; });
  rollcall::serve(kCompute, [](int value) {
    for (const auto end = Clock::now() + kHandlerTime; Clock::now() < end;) {
    }
    return value;
  });
}

bool measure_shape(const Cell& cell, int server) {
  const std::map<std::string, void (*)(int)> workloads{{"named_arrays", measure_named_arrays},
                                                       {"shared_tensor", measure_shared_tensor},
                                                       {"stream", measure_stream},
                                                       {"crowded", measure_crowded},
                                                       {"busy_handlers", measure_busy_handlers}};
  const auto found = workloads.find(cell.workload);
  if (found != workloads.end()) found->second(server);
  return found != workloads.end();
}

}  // namespace bench
