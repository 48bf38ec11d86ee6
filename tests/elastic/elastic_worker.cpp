// A worker for elastic jobs. It takes commands and answers them as failure/scripted_worker.cpp does, but an
// argument may be a name. It writes a process as NAME.INCARNATION.
#include <fcntl.h>
#include <malloc.h>
#include <rollcall/rollcall.h>
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

#include "base/text.h"

namespace {

using rollcall::Function;
using rollcall::Target;
using rollcall::WorkerInfo;
using rollcall::detail::concat;

constexpr Function<std::string()> kGreet{"greet"};
constexpr Function<void()> kHold{"hold"};
constexpr Function<void(int)> kRecord{"record"};

std::atomic<int> calls_run{0};
std::atomic<int> objects{0};
std::atomic<bool> released{false};
int ledger = -1;

void say(const std::string& text) { std::fputs((text + '\n').c_str(), stderr); }
std::string process_name(const WorkerInfo& worker, int incarnation) {
  return concat(worker.name, '.', incarnation);
}
std::string own_name() { return process_name(rollcall::get_current_worker_info(), rollcall::incarnation()); }

class Counter {
 public:
  Counter() { ++objects; }
  Counter(const Counter&) = delete;
  ~Counter() { --objects; }

  int next() { return ++count_; }

 private:
  int count_ = 0;
};

}  // namespace

ROLLCALL_REGISTER_CLASS(Counter, Counter(), next);

namespace {

std::vector<rollcall::RRef<Counter>> references;

std::string greet() {
  ++calls_run;
  const rollcall::CallContext call = rollcall::this_call();
  return concat(process_name(call.caller(), call.caller_incarnation()), " reached ", own_name());
}

rollcall::Future<void> hold() {
  static const auto* const never = new rollcall::Promise<void>;
  ++calls_run;
  say("holding");
  return never->future();
}

void record(int id) {
  if (::write(ledger, &id, sizeof id) != sizeof id) std::abort();
  if (++calls_run == 200) say("recording");
}

// Keeps numbered calls in flight until released, and returns the numbers of those that succeeded.
std::string send_records(const Target& target) {
  constexpr int kAtOnce = 40;
  std::string succeeded;
  for (int first = 0; !released; first += kAtOnce) {
    rollcall::wait_for_worker(target);
    std::vector<rollcall::Future<void>> calls(kAtOnce);
    for (int i = 0; i < kAtOnce; ++i) calls[i] = rollcall::rpc_async(target, kRecord, first + i);
    for (int i = 0; i < kAtOnce; ++i) {
      try {
        calls[i].get();
        succeeded += concat(first + i, ' ');
      } catch (const rollcall::Error& error) {
        if (error.code() != rollcall::ErrorCode::worker_lost) throw;
      }
    }
  }
  return succeeded;
}

std::string join() {
  rollcall::init_rpc();
  return concat(own_name(), " has rank ", rollcall::rank(), rollcall::joined_late() ? ", late" : "");
}

std::string list(const std::vector<WorkerInfo>& workers) {
  std::string text;
  for (const WorkerInfo& worker : workers) text += concat(worker.rank, '=', worker.name, ' ');
  return concat(text, "of ", rollcall::world_size());
}

std::string obey(const std::string& verb, const std::string& argument) {
  const bool is_number = !argument.empty() && std::isdigit(argument[0]) != 0;
  const Target target = is_number ? Target(std::stoi(argument)) : Target(argument);
  if (verb == "join") return join();
  if (verb == "call") return rollcall::rpc_sync(target, kGreet);
  if (verb == "transport") return rollcall::transport_to(target);
  if (verb == "records") return send_records(target);
  if (verb == "use") return concat(references.at(std::stoi(argument)).rpc_sync(&Counter::next));
  if (verb == "live") return list(rollcall::live_workers());
  if (verb == "all") return list(rollcall::get_all_worker_infos());
  if (verb == "local") return concat(rollcall::local_rank(), " of ", rollcall::local_world_size());
  if (verb == "runs") return concat(calls_run.load());
  if (verb == "objects") return concat(objects.load());
  if (verb == "leader") return concat(rollcall::stats().leader);
  if (verb == "state") return std::string(to_string(rollcall::stats().state));
  if (verb == "heap") return concat(::mallinfo2().uordblks + ::mallinfo2().hblkhd);
  if (verb == "wait") {
    const WorkerInfo worker = rollcall::wait_for_worker(target);
    return process_name(worker, rollcall::incarnation(worker));
  }
  const std::map<std::string, std::function<void()>> actions{
      {"nothing", [] {}},
      {"hold", [&] { rollcall::rpc_sync(target, kHold); }},
      {"make", [&] { references.push_back(rollcall::remote<Counter>(target)); }},
      {"drop", [] { references.clear(); }},
      {"release", [] { released = true; }},
      {"barrier", [] { rollcall::barrier(); }},
      {"gather", [] { rollcall::all_gather(1); }},
      {"leave", [] { rollcall::leave(); }},
      {"shutdown", [] { rollcall::shutdown(); }},
  };
  actions.at(verb)();
  return "";
}

void answer(const std::string& id, const std::string& verb, const std::string& argument) {
  try {
    say(concat('#', id, " ok||", obey(verb, argument)));
  } catch (const rollcall::Error& error) {
    say(concat('#', id, ' ', to_string(error.code()), '|', error.worker(), '|', error.what()));
  }
}

}  // namespace

int main() {
  if (const char* const path = std::getenv("LEDGER"))
    ledger = ::open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
  rollcall::serve(kGreet, greet);
  rollcall::serve(kHold, hold);
  rollcall::serve(kRecord, record);
  rollcall::on_worker_lost([](const WorkerInfo& worker, int incarnation) {
    say("event: lost " + process_name(worker, incarnation));
  });
  rollcall::on_worker_joined([](const auto& worker, auto incarnation) {
    say("event: joined " + process_name(worker, incarnation));
  });
  for (std::string line; std::getline(std::cin, line);) {
    std::string id;
    std::string verb;
    std::string argument;
    std::istringstream(line) >> id >> verb >> argument;
    if (verb == "return") break;
    if (id.starts_with('&')) {
      std::thread(answer, id.substr(1), verb, argument).detach();
    } else {
      answer(id, verb, argument);
    }
  }
}
