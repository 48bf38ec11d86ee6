#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "scenario.h"

#if ROLLCALL_DETAIL_ASAN
// UndefinedBehaviorSanitizer needs descriptors of its own, so under it only new sockets are refused.
constinit std::atomic<bool> sockets_are_refused{false};

extern "C" int socket(int domain, int type, int protocol) noexcept {
  errno = EMFILE;
  return sockets_are_refused ? -1 : static_cast<int>(::syscall(SYS_socket, domain, type, protocol));
}
#endif

struct Treasure {
  int value() const { return 42; }
};
ROLLCALL_REGISTER_CLASS(Treasure, Treasure(), value);

namespace careless {
namespace {

void limit_descriptors(rlim_t most) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = most;
  require(::setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
}

void set_shortage(bool is_short) {
#if ROLLCALL_DETAIL_ASAN
  sockets_are_refused = is_short;
#else
  limit_descriptors(is_short ? 3 : 1024);
#endif
}

// Rank 1 passes rank 2 a reference to an object of rank 0, which rank 2 has no descriptor to connect to.
const Scenario kReferenceWithoutDescriptors("reference_without_descriptors", [] {
  constexpr rc::Function<void(rc::RRef<Treasure>, bool)> kKeep{"keep"};
  constexpr rc::Function<int()> kUse{"use"};
  rc::RRef<Treasure> kept;
  std::jthread relief;
  rc::serve(kKeep, [&](const rc::RRef<Treasure>& treasure, bool relieve_soon) {
    kept = treasure;
    if (!relieve_soon) return;
    relief = std::jthread([&] {
      std::this_thread::sleep_for(100ms);
      set_shortage(false);
    });
  });
  rc::serve(kUse, [&] { return kept.rpc_sync(&Treasure::value); });
  rc::init_rpc();
  if (rc::rank() == 1) rc::rpc_sync(2, echo, 0);
  rc::barrier();
  if (rc::rank() == 2) set_shortage(true);
  rc::barrier();
  if (rc::rank() == 1) {
    {
      const rc::RRef<Treasure> treasure = rc::remote<Treasure>(0);
      require_error(rc::ErrorCode::unavailable, "a call during a long shortage",
                    [&] { rc::rpc_sync(2, kKeep, treasure, false); });
      rc::rpc_sync(2, kKeep, treasure, true);
    }
    rc::rpc_sync(0, echo, 0);
    require(rc::rpc_sync(2, kUse) == 42, "the object");
  }
  rc::barrier();
  kept = {};
  rc::shutdown();
});

const Scenario kAllCallAll("all_call_all", [] {
  const int size = rc::launch_info().world_size;
  limit_descriptors(size < 100 ? 16 + 3 * size : 1024);  // Each peer would take four.
  rc::init_rpc();
  for (int step = 1; step < size; ++step) {
    const int peer = (rc::rank() + step) % size;
    require(rc::rpc_sync(peer, echo, step) == step && !rc::transport_to(peer).empty(),
            "one call after another");
  }
  require(rc::wait_all(rc::rpc_all(echo, 1)) == std::vector(size, 1), "all calls at once");
  rc::shutdown();
});

}  // namespace
}  // namespace careless
