// chaos_worker LEDGER SEED PORT: joins, calls the others in every way, passes a barrier, shuts down, and
// writes "result CODE|WORKER|TEXT". PORT is the store's. ledger.h lists what its standard input takes.
//
// With CHAOS_PROCESS, the test's number for it, it is in an elastic job. It then makes calls until it is told
// to leave or shut down, and writes whom it sees come and go.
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
using rollcall::detail::concat;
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
int own_number = 0;
std::atomic<bool> must_call_everyone = false;
std::atomic<char> ending = 0;  // The first of kLeave and kShutDown that it was told.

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
  Ledger::Entry& entry = ledger->entries.at(id);
  entry.caller = own_number;
  entry.caller_incarnation = rollcall::incarnation();
  entry.callee_incarnation = rollcall::incarnation(target);
  Future<Id> future = rollcall::rpc_async(target, function, id, arguments...);
  entry.fate = Fate::pending;
  const std::lock_guard lock(calls_mutex);
  calls.push_back({id, future});
  return future;
}

Id run(Id id) {
  Ledger::Entry& entry = ledger->entries.at(id);
  entry.seen_incarnation = rollcall::this_call().caller_incarnation();
  entry.runner_incarnation = rollcall::incarnation();
  ++entry.runs;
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

void take_step(std::mt19937& random, const std::vector<rollcall::WorkerInfo>& workers) {
  static const std::vector<char> data(2 << 20, 'x');
  const int target = workers[random() % workers.size()].rank;
  const int next = workers[random() % workers.size()].rank;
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
    take_step(random, rollcall::get_all_worker_infos());
    std::this_thread::sleep_for(3ms);
    try {
      if (step == kSteps / 2) rollcall::barrier();
    } catch (const rollcall::Error&) {
      // shutdown() reports the cause again.
    }
  }
  rollcall::shutdown();
}

void say(const std::string& line) { std::fputs((line + '\n').c_str(), stderr); }

std::string identity(int rank) { return concat(rank, '.', rollcall::incarnation(rank)); }

void call_everyone() {
  std::string unreached;
  for (const rollcall::WorkerInfo& worker : rollcall::live_workers()) {
    try {
      start(worker, kDawdle).wait();
    } catch (const rollcall::Error& error) {
      // A connection that the test has broken fails the call that finds it so.
      try {
        if (error.code() != ErrorCode::unavailable) throw;
        start(worker, kDawdle).wait();
      } catch (const rollcall::Error& last) {
        unreached += concat(" did not reach ", worker.name, ": ", last.what());
      }
    }
  }
  say("called everyone" + unreached);
}

void work_in_elastic_job(unsigned seed) {
  rollcall::on_worker_lost([](const rollcall::WorkerInfo& worker, int incarnation) {
    say(concat("event lost ", worker.rank, '.', incarnation));
  });
  rollcall::on_worker_joined([](const rollcall::WorkerInfo& worker, int incarnation) {
    say(concat("event joined ", worker.rank, '.', incarnation));
  });
  rollcall::init_rpc();
  say("joined as " + identity(rollcall::rank()));
  std::mt19937 random(seed);
  std::string said;
  while (ending == 0 && rollcall::is_alive(rollcall::rank())) {
    std::string view = concat("leader ", identity(rollcall::stats().leader), "\nmembers ");
    for (const rollcall::WorkerInfo& worker : rollcall::live_workers()) view += identity(worker.rank) + ' ';
    if (view != said) say(said = view);
    if (must_call_everyone.exchange(false)) call_everyone();

    // The lost are called too, so that some calls race their replacements.
    std::vector<rollcall::WorkerInfo> workers = rollcall::get_all_worker_infos();
    std::erase_if(workers, [](const rollcall::WorkerInfo& worker) { return worker.name.empty(); });
    if (ledger->calls < ledger->entries.size() / 2) take_step(random, workers);
    std::this_thread::sleep_for(2ms);
  }
  ending == rollcall::test::kLeave ? rollcall::leave() : rollcall::shutdown();
}

void take_orders(int store_port) {
  for (unsigned char choice = 0; ::read(STDIN_FILENO, &choice, 1) == 1;) {
    const std::vector<int> connections = rollcall::test::own_connections();
    if (choice == rollcall::test::kResetStore) {
      rollcall::test::reset_connections_to(store_port);
    } else if (choice == rollcall::test::kCallEveryone) {
      must_call_everyone = true;
    } else if (choice == rollcall::test::kLeave || choice == rollcall::test::kShutDown) {
      if (ending == 0) ending = static_cast<char>(choice);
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
  const char* const process = std::getenv("CHAOS_PROCESS");
  own_number = process != nullptr ? std::stoi(process) : rollcall::launch_info().rank;
  std::thread(take_orders, std::stoi(argv[3])).detach();
  serve_all();
  std::string result = "ok||";
  try {
    (process != nullptr ? work_in_elastic_job : work)(std::stoul(argv[2]) * 8 + own_number);
  } catch (const rollcall::Error& error) {
    result = concat(to_string(error.code()), '|', error.worker(), '|', error.what());
  }
  for (const Call& call : calls) {
    if (call.future.ready()) record(call);
  }
  std::fprintf(stderr, "result %s\n", result.c_str());
}
