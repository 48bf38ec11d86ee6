#include "base/system.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "base/fork.h"
#include "base/text.h"

namespace rollcall::detail {
namespace {

std::string explain_errno(std::string_view action, int number) {
  std::string text = concat(action, ": ", std::generic_category().message(number));
  rlimit limit{};
  if (number == EMFILE && ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    text += concat(" (the limit is ", limit.rlim_cur, " file descriptors; raise it with ulimit -n)");
  }
  return text;
}

class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    ::sigfillset(&all);
    // A fault with its signal blocked kills the process without running the application's crash handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) ::sigdelset(&all, fault);
    ::pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

}  // namespace

Fd::Fd(int fd) : fd_(fd) { close_on_fork(fd_); }

Fd::~Fd() {
  if (fd_ < 0 || process_.is_inherited()) return;
  keep_on_fork(fd_);
  ::close(fd_);
}

SystemError::SystemError(std::string_view action, int number)
    : Error(ErrorCode::unavailable, explain_errno(action, number)), number_(number) {}

Fd checked_fd(int result, std::string_view action) {
  if (result < 0) throw SystemError(action);
  return Fd(result);
}

Doorbell::Doorbell()
    : fd_(checked_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")) {}

void Doorbell::ring() const { ::eventfd_write(fd_.get(), 1); }

void Doorbell::clear() const {
  eventfd_t count = 0;
  ::eventfd_read(fd_.get(), &count);
}

std::thread start_thread(const char* name, std::function<void()> body) {
  const BlockedSignals inherited;
  try {
    return std::thread([name, body = std::move(body)] {
      ::pthread_setname_np(::pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    throw SystemError("cannot start a thread", error.code().value());
  }
}

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t filled = 0; filled < count;) {
    const ssize_t got = ::getrandom(bytes.data() + filled, count - filled, 0);
    if (got < 0 && errno != EINTR) throw SystemError("cannot get random bytes");
    if (got > 0) filled += static_cast<std::size_t>(got);
  }
  return bytes;
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

}  // namespace rollcall::detail
