// A worker that does what lines on its standard input say: "ID VERB ARGUMENT", or "&ID ..." for a thread of
// its own. It answers on standard error with "#ID ok||VALUE" or "#ID CODE|WORKER|TEXT". Its settings come
// from the ROLLCALL_* variables. At the end of the input it returns from main() as it is.
#include <fcntl.h>
#include <netinet/in.h>
#include <rollcall/rollcall.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

#include "base/text.h"
#include "support/connections.h"

namespace {

using namespace std::chrono_literals;
using rollcall::Function;
using rollcall::detail::concat;

constexpr Function<int(int)> kEcho{"echo"};
constexpr Function<void()> kHold{"hold"};
constexpr Function<void(std::span<const char>)> kPush{"push"};
constexpr Function<std::size_t(int)> kLookUp{"look_up"};

std::atomic<bool> released{false};
std::atomic<int> pushes{0};
std::vector<int> hogged;

void say(const std::string& text) { std::fputs((text + '\n').c_str(), stderr); }

void hold() {
  say(concat("holding for rank ", rollcall::this_call().caller().rank));
  while (!released && !rollcall::this_call().cancelled()) std::this_thread::sleep_for(5ms);
}

void take_push(std::span<const char> /*data*/) {
  if (++pushes == 3) say("being pushed to");
  std::this_thread::sleep_for(1ms);
}

// Uses a static that is made after joining, and so destroyed first at exit.
std::size_t look_up(int key) {
  static const std::map<int, std::string> table{{0, std::string(100, 'a')}, {1, std::string(200, 'b')}};
  std::this_thread::sleep_for(1ms);
  return std::string(table.at(key % 2)).size();
}

std::string join() {
  rollcall::init_rpc();
  return concat(rollcall::get_current_worker_info().port);
}

std::string call(int target) {
  if (rollcall::rpc_sync(target, kEcho, 42) != 42) return "a wrong result";
  return rollcall::transport_to(target);
}

void push_until_released(int target) {
  const std::vector<char> data(1 << 20);
  while (!released) rollcall::rpc_sync(target, kPush, data);
}

// 256 MiB, sent without waiting.
void flood(int target) {
  const std::vector<char> data(256 << 10);
  std::vector<rollcall::Future<void>> futures(1024);
  for (auto& future : futures) future = rollcall::rpc_async(target, kPush, data);
  rollcall::wait_all(futures);
}

void keep_calling(int target) {
  rollcall::rpc_async(target, kLookUp, target).then([target](std::size_t) { keep_calling(target); });
}

void start_load() {
  for (int i = 0; i < 2 * rollcall::world_size(); ++i) keep_calling(i % rollcall::world_size());
  for (int i = 0; i < 12; ++i) rollcall::rpc_sync(i % rollcall::world_size(), kLookUp, i);
}

// Takes every descriptor but `spare`.
void hog(int spare) {
  const rlimit limit{128, 128};
  ::setrlimit(RLIMIT_NOFILE, &limit);
  for (int fd = 0; (fd = ::open("/dev/null", O_RDONLY)) >= 0;) hogged.push_back(fd);
  for (; spare > 0; --spare, hogged.pop_back()) ::close(hogged.back());
}

void release() {
  released = true;
  for (const int fd : std::exchange(hogged, {})) ::close(fd);
}

// Breaks every connection but those to or from that port.
void break_connections(int spared_port) {
  for (const int fd : rollcall::test::own_connections()) {
    const auto is_spared = [&](auto find_address) {
      sockaddr_in address{};
      socklen_t size = sizeof address;
      find_address(fd, reinterpret_cast<sockaddr*>(&address), &size);
      return address.sin_family == AF_INET && ntohs(address.sin_port) == spared_port;
    };
    if (!is_spared(::getsockname) && !is_spared(::getpeername)) ::shutdown(fd, SHUT_RDWR);
  }
}

std::string signals_and_limits() {
  std::string text;
  sigset_t blocked;
  ::pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
  for (int number = 1; number < SIGRTMAX; ++number) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    text += concat(reinterpret_cast<std::uintptr_t>(action.sa_handler), '/', ::sigismember(&blocked, number),
                   ' ');
  }
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_STACK, RLIMIT_MEMLOCK, RLIMIT_NPROC}) {
    rlimit limit{};
    ::getrlimit(resource, &limit);
    text += concat(limit.rlim_cur, ' ');
  }
  return text;
}

// Lists the members that a collective in the new group finds, and regroups again if that fails.
std::string regroup(int min_size) {
  for (;;) {
    const rollcall::Group group = rollcall::regroup("job", min_size);
    try {
      return rollcall::detail::format_ranks(group.all_gather(rollcall::rank()));
    } catch (const rollcall::Error& error) {
      say(error.what());
    }
  }
}

std::string waits() {
  std::string text;
  for (const rollcall::Stats::Wait& wait : rollcall::stats().waits) text += wait.text;
  return text;
}

std::string obey(const std::string& verb, int number) {
  if (verb == "join") return join();
  if (verb == "call") return call(number);
  if (verb == "alive") return rollcall::is_alive(number) ? "yes" : "no";
  if (verb == "hosts") return concat(rollcall::num_hosts());
  if (verb == "reset") return concat(rollcall::test::reset_connections_to(number));
  if (verb == "regroup") return regroup(number);
  if (verb == "waits") return waits();
  if (verb == "signals") return signals_and_limits();
  const std::map<std::string, std::function<void()>> actions{
      {"nothing", [] {}},
      {"barrier", [] { rollcall::barrier(); }},
      {"shutdown", [] { rollcall::shutdown(); }},
      {"shutdown-allow-lost", [] { rollcall::shutdown({.allow_lost = true}); }},
      {"hold", [=] { rollcall::rpc_sync(number, kHold); }},
      {"call-briefly", [=] { rollcall::rpc_sync(rollcall::to(number).timeout(200ms), kEcho, 1); }},
      {"call-and-forget", [=] { rollcall::rpc_async(number, kEcho, 1); }},
      {"push", [=] { push_until_released(number); }},
      {"flood", [=] { flood(number); }},
      {"load", start_load},
      {"hog", [=] { hog(number); }},
      {"release", release},
      {"break", [=] { break_connections(number); }},
      {"own-logger",
       [] { spdlog::stderr_logger_mt("rollcall")->set_pattern("the application's logger: %v"); }},
      {"exit", [] { std::exit(0); }},
  };
  actions.at(verb)();
  return "";
}

void answer(const std::string& id, const std::string& verb, int number) {
  try {
    say(concat('#', id, " ok||", obey(verb, number)));
  } catch (const rollcall::Error& error) {
    say(concat('#', id, ' ', to_string(error.code()), '|', error.worker(), '|', error.what()));
  }
}

}  // namespace

int main() {
  rollcall::serve(kEcho, [](int value) { return value; });
  rollcall::serve(kHold, hold);
  rollcall::serve(kPush, take_push);
  rollcall::serve(kLookUp, look_up);
  rollcall::on_worker_lost([](const rollcall::WorkerInfo& worker) { say("callback for " + worker.name); });
  for (std::string line; std::getline(std::cin, line);) {
    std::string id;
    std::string verb;
    int number = 0;
    std::istringstream(line) >> id >> verb >> number;
    if (verb == "return") break;
    if (id.starts_with('&')) {
      std::thread(answer, id.substr(1), verb, number).detach();
    } else {
      answer(id, verb, number);
    }
  }
}
