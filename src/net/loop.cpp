#include "net/loop.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/mutex.h"
#include "net/timings.h"

namespace rollcall::detail {
namespace {

// A kj exception that carries an Error is marked by its file name, and has the errno and code as its line.
constexpr const char* kCarrierFile = "rollcall-error";
constexpr int kCodesPerErrno = 100;

bool carries_error(const kj::Exception& exception) {
  return std::strcmp(exception.getFile(), kCarrierFile) == 0;
}

// Sends kj's own diagnostics to the library's logger instead of standard error.
class KjLogRelay final : public kj::ExceptionCallback {
 public:
  void logMessage(kj::LogSeverity, const char*, int, int, kj::String&& text) override {
    log_debug("kj: ", text.cStr());
  }
  StackTraceMode stackTraceMode() override { return StackTraceMode::NONE; }
};

// Making an event port sets SIGPIPE to ignored for the whole process; this puts the application's choice
// back. The library does not need it ignored: its threads block it, and its writes ask for no signal.
kj::Own<kj::UnixEventPort> make_event_port() {
  struct Sigpipe {
    Mutex mutex;
  };
  const MutexLock lock(per_process<Sigpipe>().mutex);
  struct sigaction previous {};
  ::sigaction(SIGPIPE, nullptr, &previous);
  KJ_DEFER(::sigaction(SIGPIPE, &previous, nullptr));
  return kj::heap<kj::UnixEventPort>();
}

// Parks every loop's thread for good during exit(). kj 1.x keeps some promises in statics, and a loop that
// runs after they have been destroyed aborts the process.
class RunningLoops {
 public:
  void add(Loop& loop) {
    const MutexLock lock(mutex_);
    loops_.push_back(&loop);
  }

  void remove(Loop& loop) {
    const MutexLock lock(mutex_);
    std::erase(loops_, &loop);
  }

  void park_all() {
    MutexLock lock(mutex_);
    const auto park = [this] {
      MutexLock held(mutex_);
      --unparked_;
      changed_.notify_all();
      changed_.wait(held, [] { return false; });
    };
    for (Loop* const loop : loops_) unparked_ += loop->post(park) ? 1 : 0;
    changed_.wait_for(lock, kTimeToParkLoops, [this]() ROLLCALL_REQUIRES(mutex_) { return unparked_ == 0; });
  }

 private:
  Mutex mutex_;
  std::vector<Loop*> loops_ ROLLCALL_GUARDED_BY(mutex_);
  int unparked_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  std::condition_variable changed_;
};

// Runs before the application's statics are made, so the loops serve until those have been destroyed.
[[gnu::constructor(101)]] void park_loops_at_exit() {
  [[maybe_unused]] const std::array<kj::Promise<void>, 4> making_the_statics{
      kj::READY_NOW, kj::NEVER_DONE, kj::evalLater([] {}), kj::evalLast([] {})};
  std::atexit([] { per_process<RunningLoops>().park_all(); });
}

}  // namespace

struct Loop::Context final : kj::TaskSet::ErrorHandler {
  explicit Context(int doorbell_fd)
      : doorbell(*port, doorbell_fd, kj::UnixEventPort::FdObserver::OBSERVE_READ) {
    wait_scope.setBusyPollInterval(64);  // Otherwise a busy queue starves sockets and timers.
  }
  ~Context() noexcept {}  // NOLINT(modernize-use-equals-default): the members' destructors may throw.

  void taskFailed(kj::Exception&& exception) override { log_debug(exception.getDescription().cStr()); }

  kj::Own<kj::UnixEventPort> port = make_event_port();
  kj::EventLoop loop{*port};
  kj::WaitScope wait_scope{loop};
  kj::UnixEventPort::FdObserver doorbell;
  std::vector<std::weak_ptr<TcpWatchdog>> watchdogs;
  kj::TaskSet tasks{*this};
};

Loop::Loop(const char* thread_name, NeverBlock::Disposer disposer) {
  open_log();
  auto started = std::make_shared<std::promise<void>>();
  std::future<void> outcome = started->get_future();
  thread_ = start_thread(thread_name, [this, started, disposer = std::move(disposer)] {
    const NeverBlock never_block(disposer);
    serve(*started);
  });
  try {
    outcome.get();
  } catch (...) {
    thread_.join();
    throw;
  }
  per_process<RunningLoops>().add(*this);
}

Loop::~Loop() { stop(); }

void Loop::stop() {
  {
    const MutexLock lock(mutex_);
    if (std::exchange(stopping_, true)) return;
  }
  per_process<RunningLoops>().remove(*this);
  doorbell_.ring();
  thread_.join();
}

void Loop::serve(std::promise<void>& started) {
  const KjLogRelay relay;
  std::optional<Context> context;
  try {
    context_ = &context.emplace(doorbell_.fd());
  } catch (const kj::Exception& exception) {
    started.set_exception(std::make_exception_ptr(Error(
        ErrorCode::unavailable, concat("cannot start an event loop: ", exception.getDescription().cStr()))));
    return;
  }
  started.set_value();
  kj::evalLater([this] { return run_posted(); }).wait(context->wait_scope);
}

kj::Promise<void> Loop::run_posted() {
  doorbell_.clear();
  std::vector<std::function<void()>> tasks;
  bool stopping = false;
  {
    const MutexLock lock(mutex_);
    tasks.swap(posted_);
    stopping = stopping_;
  }
  for (std::function<void()>& task : tasks) {
    KJ_IF_MAYBE (exception, kj::runCatchingExceptions(std::exchange(task, nullptr))) {
      log_error("a task on the event loop failed: ", exception->getDescription().cStr());
    }
  }
  if (stopping) return kj::READY_NOW;
  return context_->doorbell.whenBecomesReadable().then([this] { return run_posted(); });
}

bool Loop::post(std::function<void()> task) {
  const MutexLock lock(mutex_);
  if (stopping_) return false;
  if (posted_.empty()) doorbell_.ring();
  posted_.push_back(std::move(task));
  return true;
}

void Loop::run(const std::function<void()>& task) {
  std::exception_ptr failure;  // Not in the promise, whose last owner may be the loop's thread.
  auto finished = std::make_shared<std::promise<void>>();
  const std::future<void> outcome = finished->get_future();
  const bool posted = post([&task, &failure, finished] {
    try {
      task();
    } catch (const kj::Exception& exception) {
      failure = std::make_exception_ptr(to_error(exception));
    } catch (...) {
      failure = std::current_exception();
    }
    finished->set_value();
  });
  if (!posted) throw Error(ErrorCode::unavailable, "the event loop has stopped");
  outcome.wait();
  if (failure) std::rethrow_exception(failure);
}

kj::UnixEventPort& Loop::port() { return *context_->port; }

kj::Promise<void> Loop::sleep(Duration delay) {
  const TimePoint deadline = has_limit(delay) ? deadline_after(delay) : Clock::now();
  if (deadline == kNever) return kj::NEVER_DONE;
  // The timer's own idea of now dates from the last poll.
  const kj::TimePoint now = kj::systemPreciseMonotonicClock().now();
  return port().getTimer().atTime(now + (deadline - Clock::now()).count() * kj::NANOSECONDS);
}

void Loop::spawn(kj::Promise<void> promise) { context_->tasks.add(kj::mv(promise)); }

void Loop::keep_checking(std::weak_ptr<TcpWatchdog> watchdog) {
  context_->watchdogs.push_back(std::move(watchdog));
  if (context_->watchdogs.size() == 1) spawn(check_watchdogs());
}

kj::Promise<void> Loop::check_watchdogs() {
  return sleep(kTcpCheckInterval).then([this]() -> kj::Promise<void> {
    std::erase_if(context_->watchdogs, [](const auto& watchdog) { return watchdog.expired(); });
    for (const std::weak_ptr<TcpWatchdog>& entry : context_->watchdogs) {
      if (const auto watchdog = entry.lock()) watchdog->check();
    }
    if (context_->watchdogs.empty()) return kj::READY_NOW;
    return check_watchdogs();
  });
}

kj::Exception Loop::took_too_long(const char* what, Duration timeout) {
  return to_kj(Error(ErrorCode::timeout, concat(what, " took more than ", timeout)));
}

kj::Exception to_kj(const Error& error) {
  const auto* system = dynamic_cast<const SystemError*>(&error);
  const int line =
      (system != nullptr ? system->number() : 0) * kCodesPerErrno + static_cast<int>(error.code());
  const auto type = system != nullptr ? kj::Exception::Type::DISCONNECTED : kj::Exception::Type::FAILED;
  return {type, kCarrierFile, line, kj::heapString(error.what())};
}

Error to_error(const kj::Exception& exception) {
  const ErrorCode code = carries_error(exception)
                             ? static_cast<ErrorCode>(exception.getLine() % kCodesPerErrno)
                             : ErrorCode::unavailable;
  return {code, exception.getDescription().cStr()};
}

int error_number(const kj::Exception& exception) {
  return carries_error(exception) ? exception.getLine() / kCodesPerErrno : 0;
}

}  // namespace rollcall::detail
