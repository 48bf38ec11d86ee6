#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <shared_mutex>

#include "scenario.h"

namespace careless {
namespace {

std::shared_mutex gate;  // Rank 0's handlers wait while its main thread holds this.
std::atomic<int> handled{0};

void pass_gate() { const std::shared_lock passing(gate); }

// Takes a mebibyte once it is encoded.
struct Bulky {};

}  // namespace
}  // namespace careless

template <>
struct rollcall::Codec<careless::Bulky> {
  static std::string describe() { return "bulky"; }
  static void encode(Writer& out, const careless::Bulky&) {
    ++careless::handled;
    out.write(std::vector<char>(careless::kMiB - 100, 'x'));
  }
  static careless::Bulky decode(Reader& in) {
    careless::require(in.read<std::string_view>().back() == 'x', "a result");
    return {};
  }
};

namespace careless {
namespace {

const rc::Promise<Bulky> shared_result;

Bulky produce() {
  pass_gate();
  return {};
}
rc::Future<Bulky> produce_later() { return shared_result.future(); }
void consume(std::span<const char>) {
  pass_gate();
  ++handled;
}
ROLLCALL_REGISTER(produce);
ROLLCALL_REGISTER(produce_later);
ROLLCALL_REGISTER(consume);

struct Server {
  Bulky pull() { return produce(); }
  void push(std::span<const char> bytes) { consume(bytes); }
};

}  // namespace
}  // namespace careless
ROLLCALL_REGISTER_CLASS(careless::Server, careless::Server(), pull, push);

namespace careless {
namespace {

rc::RRef<Server> share_a_server() {
  return rc::broadcast(rc::rank() == 0 ? rc::remote<Server>(0) : rc::RRef<Server>(), 0);
}

std::pair<Bulky, rc::RRef<Server>> produce_beside(const rc::RRef<Server>& server) {
  return {produce(), server};
}
ROLLCALL_REGISTER(produce_beside);

// Decoding a result checks it.
template <class T>
rc::Future<void> checked(const rc::Future<T>& result) {
  return result.then([](const T&) {});
}

// Rank 1 asks for many results and is frozen. Rank 2 must still be served.
void leave_results_unread(const std::function<rc::Future<void>(const rc::RRef<Server>&)>& ask) {
  constexpr int kCalls = kSanitized ? 30 : 100;
  rc::init_rpc();
  const rc::RRef<Server> server = share_a_server();
  const pid_t reader = rc::broadcast(::getpid(), 1);
  rc::rpc_sync(0, echo, 0);
  std::unique_lock closed(gate);
  rc::barrier();
  std::vector<rc::Future<void>> results(rc::rank() == 1 ? kCalls : 0);
  for (rc::Future<void>& result : results) result = ask(server);
  rc::barrier();
  if (rc::rank() == 0) {
    ::kill(reader, SIGSTOP);
    closed.unlock();
    shared_result.set_value({});
    const int made = once_steady([] { return handled.load(); });
    require(made < 25, std::to_string(made) +
                           " results were made");  // The window, the threads, and the kernel's buffers.
  }
  if (rc::rank() != 1) rc::group({0, 2}).barrier();
  if (rc::rank() == 2) server.rpc_sync(&Server::pull);
  if (rc::rank() != 1) rc::group({0, 2}).barrier();
  if (rc::rank() == 0) ::kill(reader, SIGCONT);
  for (const rc::Future<void>& result : results) result.get();
  rc::shutdown();
}

const Scenario kUnreadResults("unread_results", [] {
  leave_results_unread([](const auto&) { return checked(rc::rpc_async(0, produce)); });
});
const Scenario kUnreadFutures("unread_futures", [] {
  leave_results_unread([](const auto&) { return checked(rc::rpc_async(0, produce_later)); });
});
const Scenario kUnreadMethods("unread_methods", [] {
  leave_results_unread([](const auto& server) { return checked(server.rpc_async(&Server::pull)); });
});

const Scenario kUnreadReferences("unread_references", [] {
  leave_results_unread([](const auto& server) { return checked(rc::rpc_async(0, produce_beside, server)); });
});

// All but rank 0 push far more than it may queue, and drop the futures.
void push_to_a_slow_server(
    const std::function<void(const rc::RRef<Server>&, const rc::Buffer<char>&)>& push) {
  constexpr int kPushes = kSanitized ? 4 : 24;
  rc::init_rpc();
  const rc::RRef<Server> server = share_a_server();
  const bool is_server = rc::rank() == 0;
  const std::size_t senders = rc::world_size() - 1;
  std::unique_lock closed(gate);
  rc::rpc_sync(0, echo, 0);
  rc::barrier();
  const std::size_t before = memory_figure("RssAnon");
  rc::barrier();
  const auto piece = rc::Buffer<char>::copy_of(std::vector<char>(kMiB - 100));
  for (int i = 0; !is_server && i < kPushes; ++i) push(server, piece);
  rc::barrier();
  if (is_server) {
    const std::size_t grown = once_steady([] { return memory_figure("RssAnon") / kMiB; }) - before / kMiB;
    // The queue, a call for each sender and thread, and Cap'n Proto's buffers for each connection.
    require(kSanitized || grown <= 8 + senders + 2 + 4 * senders,
            "it grew by " + std::to_string(grown) + " MiB");
  }
  closed.unlock();
  rc::shutdown();
  require(!is_server || handled == static_cast<int>(senders) * kPushes, "the number of pushes");
}

const Scenario kPushesToHandlers("pushes_to_handlers", [] {
  push_to_a_slow_server([](const auto&, const auto& piece) { rc::rpc_async(0, consume, piece); });
});
const Scenario kPushesToAnObject("pushes_to_an_object", [] {
  push_to_a_slow_server(
      [](const auto& server, const auto& piece) { server.rpc_async(&Server::push, piece); });
});

rc::Buffer<char> allocate(std::size_t bytes) { return rc::Buffer<char>(bytes); }
ROLLCALL_REGISTER(allocate);

const Scenario kOutOfMemory("out_of_memory", [] {
  constexpr std::size_t kRoom = 2048 * kMiB;  // Of address space, which none of this touches.
  rc::init_rpc();
  rc::Buffer<char> huge(2 * kRoom);
  if (rc::rank() == 0) {
    const rlimit limit{memory_figure("VmSize") + kRoom, RLIM_INFINITY};
    require(::setrlimit(RLIMIT_AS, &limit) == 0, "setrlimit");
    constexpr rc::Function<rc::Buffer<char>()> kShare{"share"};
    rc::serve(kShare, [huge]() -> const rc::Buffer<char>& { return huge; });
    require_error(rc::ErrorCode::too_large, "a result for this very worker",
                  [&] { rc::rpc_sync(0, kShare); });
    require_error(rc::ErrorCode::remote_exception, "a handler", [] { rc::rpc_sync(0, allocate, 2 * kRoom); });
  }
  rc::barrier();
  require(rc::rpc_sync(0, echo, 1) == 1, "a later call");
  rc::shutdown();
});

}  // namespace
}  // namespace careless
