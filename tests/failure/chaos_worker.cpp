// chaos_worker LEDGER SEED PORT: joins, calls the others in every way, passes a barrier, shuts down, and
// writes "result CODE|WORKER|TEXT". A '~' on its standard input resets its connections to the store, whose
// port is the third argument, and any other character breaks one of its connections.
#include <rollcall/rollcall.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>

#include "base/text.h"
#include "ledger.h"
#include "support/connections.h"

namespace {

using namespace std::chrono_literals;
using rollcall::ErrorCode;
using rollcall::Function;
using rollcall::Future;
using rollcall::test::Ledger;
using Fate = Ledger::Fate;
using Id = std::uint32_t;

constexpr int kSteps = 60;

// Each takes the call's place in the ledger, and returns it.
constexpr Function<Id(Id, std::span<const char>)> kCarry{"carry"};
constexpr Function<Id(Id, int)> kNest{"nest"};
constexpr Function<Id(Id, int)> kDefer{"defer"};
constexpr Function<Id(Id)> kDawdle{"dawdle"};

Ledger* ledger = nullptr;
int own_rank = 0;

struct Call {
  Id id;
  Future<Id> future;
};

std::mutex calls_mutex;
std::vector<Call> calls;

void record(const Call& call) {
  Fate fate = Fate::failed;
  try {
    fate = call.future.wait() == call.id ? Fate::acknowledged : Fate::wrong_result;
  } catch (const rollcall::Error& error) {
    if (error.code() == ErrorCode::overloaded) fate = Fate::refused;
  }
  ledger->entries.at(call.id).fate = fate;
}

template <class Signature, class... Arguments>
Future<Id> start(const rollcall::Target& target, const Function<Signature>& function,
                 const Arguments&... arguments) {
  const Id id = ledger->calls++;
  Future<Id> future = rollcall::rpc_async(target, function, id, arguments...);
  ledger->entries.at(id).caller = own_rank;
  ledger->entries.at(id).fate = Fate::pending;
  const std::lock_guard lock(calls_mutex);
  calls.push_back({id, future});
  return future;
}

Id run(Id id) {
  ++ledger->entries.at(id).runs;
  return id;
}

void serve_all() {
  rollcall::serve(kCarry, [](Id id, std::span<const char> data) {
    const bool is_whole = data.empty() || (data.front() == 'x' && data.back() == 'x');
    return run(id) + (is_whole ? 0 : 1);
  });
  rollcall::serve(kNest, [](Id id, int next) {
    run(id);
    start(next, kDawdle).wait();
    return id;
  });
  rollcall::serve(kDefer, [](Id id, int next) {
    run(id);
    return start(next, kDawdle).then([id](Id) { return id; });
  });
  rollcall::serve(kDawdle, [](Id id) {
    std::this_thread::sleep_for(1ms * (id % 3));
    return run(id);
  });
}

void take_step(std::mt19937& random) {
  static const std::vector<char> data(2 << 20, 'x');
  const int target = static_cast<int>(random() % rollcall::world_size());
  const int next = static_cast<int>(random() % rollcall::world_size());
  const auto bytes = [](std::size_t count) { return std::span(data).first(count); };
  switch (random() % 8) {
    case 0:
      for (int i = 0; i < 10; ++i) start(target, kCarry, bytes(i));
      break;
    case 1:
      start(target, kCarry, bytes(data.size() >> (random() % 10)));
      break;
    case 2:
      start(target, kNest, next);
      break;
    case 3:
      start(target, kDefer, next);
      break;
    case 4:
      start(rollcall::to(target).timeout(1ms), kDawdle);
      break;
    case 5:
      start(target, kDawdle).cancel();
      break;
    default:
      start(target, kCarry, bytes(8)).wait_for(1h);
  }
}

void work(unsigned seed) {
  rollcall::init_rpc();
  std::fputs("joined\n", stderr);
  std::mt19937 random(seed);
  for (int step = 0; step < kSteps; ++step) {
    take_step(random);
    std::this_thread::sleep_for(3ms);
    try {
      if (step == kSteps / 2) rollcall::barrier();
    } catch (const rollcall::Error&) {
      // shutdown() reports the cause again.
    }
  }
  rollcall::shutdown();
}

void break_connections_on_demand(int store_port) {
  for (unsigned char choice = 0; ::read(STDIN_FILENO, &choice, 1) == 1;) {
    const std::vector<int> connections = rollcall::test::own_connections();
    if (choice == '~') {
      rollcall::test::reset_connections_to(store_port);
    } else if (choice != '\n' && !connections.empty()) {
      ::shutdown(connections[choice % connections.size()], SHUT_RDWR);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const std::shared_ptr<Ledger> mapped = Ledger::open(argv[1]);
  ledger = mapped.get();
  own_rank = rollcall::launch_info().rank;
  std::thread(break_connections_on_demand, std::stoi(argv[3])).detach();
  serve_all();
  std::string result = "ok||";
  try {
    work(std::stoul(argv[2]) * 8 + own_rank);
  } catch (const rollcall::Error& error) {
    result = rollcall::detail::concat(to_string(error.code()), '|', error.worker(), '|', error.what());
  }
  for (const Call& call : calls) {
    if (call.future.ready()) record(call);
  }
  std::fprintf(stderr, "result %s\n", result.c_str());
}
