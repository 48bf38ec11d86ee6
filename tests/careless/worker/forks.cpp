#include <fcntl.h>
#include <rollcall/store.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "scenario.h"

struct Cell {
  int read() const { return 5; }
};
ROLLCALL_REGISTER_CLASS(Cell, Cell(), read);

namespace careless {
namespace {

constexpr rc::Function<int()> kLater{"later"};
constexpr rc::Function<void()> kRelease{"release"};
constexpr rc::Function<int()> kFork{"fork"};

int status_of(pid_t child) {
  int status = -1;
  ::waitpid(child, &status, 0);
  return status;
}

bool has_a_socket() {
  for (int fd = STDERR_FILENO + 1; fd < 256; ++fd) {
    sockaddr_storage address{};
    socklen_t size = sizeof address;
    if (::getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) == 0) return true;
  }
  return false;
}

// All that a worker may have when it forks.
struct Belongings {
  void use_in_the_child() {
    require(!rc::is_initialized(), "the child is in a job");
    constexpr auto kNoJob = rc::ErrorCode::not_initialized;
    require_error(kNoJob, "a call", [] { rc::rpc_sync(0, echo, 111); });
    require_error(kNoJob, "a barrier", [] { rc::barrier(); });
    require_error(kNoJob, "shutdown()", [] { rc::shutdown(); });
    require_error(kNoJob, "a reference", [this] { cell.rpc_sync(&Cell::read); });
    require_error(kNoJob, "a group", [this] { everybody.barrier(); });
    require_error(kNoJob, "a continuation's future", [this] { continued.wait(); });
    pending.cancel();
    require_error(kNoJob, "a pending future", [this] { pending.wait(); });
    require_error(rc::ErrorCode::unavailable, "a store", [this] { server.set("key", "child"); });
    require_error(rc::ErrorCode::unavailable, "PyTorch's store", [this] { torch.check({"key"}); });
    require(!has_a_socket(), "the child has a socket");
    require(complete.wait() == 1, "a complete future");
    memory.set("key", "child");
    require(memory.get("key") == "child", "a MemoryStore");
    stop.request_stop();
  }

  rc::Future<int> complete = rc::rpc_async(0, echo, 1);
  rc::Future<int> pending = rc::rpc_async(0, kLater);
  rc::Future<int> continued = pending.then([](int value) { return value + 1; });
  rc::RRef<Cell> cell = rc::remote<Cell>(0);
  rc::Group everybody = rc::group({0, 1});
  std::stop_source stop;
  rc::TcpStore server{{.endpoint = "127.0.0.1:0", .is_master = true, .stop = stop.get_token()}};
  rc::C10dStore torch{{.endpoint = server.endpoint(), .stop = stop.get_token()}};
  rc::MemoryStore memory;
};

// The numbers of the closed descriptors are given out again, and what the child inherited must not touch
// them.
void drop_in_the_child(std::unique_ptr<Belongings> inherited) {
  std::vector<int> files(64);
  for (int& file : files) file = ::open("/dev/null", O_RDONLY);
  inherited.reset();
  for (const int file : files) require(::close(file) == 0, "a file of the child's was closed");
}

void join_in_the_child() {
  rc::init_rpc({.rank = 0, .world_size = 1, .master_endpoint = "127.0.0.1:0"});
  require(rc::rpc_async(0, echo, 3).then([](int value) { return value + 1; }).get() == 4,
          "the child's own job");
  rc::shutdown();
}

const Scenario kForkAndCall("fork_and_call", [] {
  const rc::Promise<int> released;
  rc::serve(kLater, [released] { return released.future(); });
  rc::serve(kRelease, [released] { released.set_value(7); });
  rc::init_rpc();
  if (rc::rank() == 1) {
    auto own = std::make_unique<Belongings>();
    own->complete.wait();
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(60);
      own->use_in_the_child();
      drop_in_the_child(std::move(own));
      if (!kSanitized) join_in_the_child();  // A sanitizer's own locks may have been held at the fork.
      std::_Exit(0);
    }
    require(status_of(child) == 0, "the child's status");
    require(rc::rpc_sync(0, echo, 222) == 222, "the parent's result");
    rc::rpc_sync(0, kRelease);
    require(own->continued.get() == 8 && own->cell.rpc_sync(&Cell::read) == 5, "what the parent had begun");
    require(!own->server.check({"key"}) && !own->torch.check({"key"}), "the parent's stores");
  }
  rc::shutdown();
});

const Scenario kForkAndReturn("fork_and_return", [] {
  rc::serve(kFork, [] {
    const pid_t child = ::fork();
    return child == 0 ? -1 : status_of(child);
  });
  {
    const rc::Scope scope;
    const int other = 1 - rc::rank();
    rc::rpc_sync(other, echo, 0);
    const pid_t child = ::fork();
    if (child != 0) {
      require(status_of(child) == 0, "the child's status");
      rc::barrier();
      const int status = rc::rpc_sync(other, kFork);
      require(WIFEXITED(status) && WEXITSTATUS(status) == 1, "the status of the handler's child");
      return rc::shutdown();
    }
    ::alarm(60);
  }
  if (kSanitized) std::_Exit(0);  // The leak checker would miss the parent's threads.
});

const Scenario kForkAndDie("fork_and_die", [] {
  const rc::Promise<void> lost;
  rc::on_worker_lost([lost](const rc::WorkerInfo&) { lost.set_value(); });
  rc::init_rpc();
  rc::rpc_sync(1 - rc::rank(), echo, 0);
  rc::barrier();
  if (rc::rank() == 1) {
    if (::fork() == 0) ::pause();
    ::raise(SIGKILL);
  }
  lost.future().wait();
  std::cout << "the death was seen" << std::endl;
  rc::shutdown({.allow_lost = true});
});

}  // namespace
}  // namespace careless
