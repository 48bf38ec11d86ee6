#include "cli/run/output_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <vector>

#include "base/mutex.h"
#include "base/text.h"
#include "cli/common/timings.h"
#include "cli/run/output_sink.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

// A longer line is passed on in pieces, between which other workers' lines may come.
constexpr std::size_t kLongestHeldLine = std::size_t{1} << 20;

struct LogFile {
  explicit LogFile(const std::string& path)
      : fd(checked_fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666),
                      concat("cannot open ", quote(path)))) {}

  Fd fd;
  OutputCursor cursor;
  OutputSink sink{fd.get(), cursor};
};

// One worker's standard output or error.
struct Source {
  Fd fd;
  OutputSink* sink;
  std::string prefix;
  std::shared_ptr<LogFile> log;  // May be null.
  std::string held{};            // The start of a line that has not ended.
  bool redraws = false;          // Whether that line began with a carriage return.

  void release(std::size_t size) {
    sink->print(this, prefix, std::string_view(held).substr(0, size));
    if (log) log->sink.print(this, "", std::string_view(held).substr(0, size));
    held.erase(0, size);
  }
};

bool is_same_file(int one, int other) {
  struct stat first {};
  struct stat second {};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

// Both return the reading end, then the writing end.
std::pair<Fd, Fd> open_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw SystemError("cannot make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

std::pair<Fd, Fd> open_terminal_like(int model, std::size_t columns_taken) {
  Fd reader(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!reader || ::unlockpt(reader.get()) != 0) return open_pipe();
  Fd writer(::ioctl(reader.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios modes{};
  if (!writer || ::tcgetattr(writer.get(), &modes) != 0) return open_pipe();
  ::cfmakeraw(&modes);
  ::tcsetattr(writer.get(), TCSANOW, &modes);
  winsize size{};
  if (::ioctl(model, TIOCGWINSZ, &size) == 0 && size.ws_col > columns_taken) {
    size.ws_col -= columns_taken;
    ::ioctl(writer.get(), TIOCSWINSZ, &size);
  }
  return {std::move(reader), std::move(writer)};
}

}  // namespace

// The relay's thread and its data. Other threads hand it tasks through post().
struct OutputRelay::Copier {
  Mutex mutex;
  std::vector<std::function<void()>> tasks ROLLCALL_GUARDED_BY(mutex);
  Doorbell has_tasks;
  Doorbell finished;
  std::atomic<bool> outlives_reader{false};

  // Only the relay's thread uses the rest.
  Fd epoll = checked_fd(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance");
  std::array<OutputCursor, 2> cursors;
  OutputSink output{STDOUT_FILENO, cursors[0]};
  OutputSink errors{STDERR_FILENO, cursors[is_same_file(STDOUT_FILENO, STDERR_FILENO) ? 0 : 1]};
  std::map<int, std::shared_ptr<Source>> sources;
  std::vector<char> chunk = std::vector<char>(std::size_t{64} << 10);
  TimePoint release_at = kNever;
  bool running = true;

  void post(std::function<void()> task) {
    const MutexLock lock(mutex);
    tasks.push_back(std::move(task));
    has_tasks.ring();
  }

  void watch(int fd) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    ::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event);
  }

  void close(int fd) {
    Source& source = *sources.at(fd);
    source.release(source.held.size());
    source.sink->end_line_of(&source);
    if (source.log) source.log->sink.end_line_of(&source);
    ::epoll_ctl(epoll.get(), EPOLL_CTL_DEL, fd, nullptr);
    sources.erase(fd);
  }

  // Reads one chunk, and returns whether there may be more.
  bool copy_chunk(int fd) {
    Source& source = *sources.at(fd);
    const ssize_t got = ::read(fd, chunk.data(), chunk.size());
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    // If nobody reads our output, closing gives the worker the broken pipe that it would get without the
    // relay.
    if (got <= 0 || (source.sink->has_no_reader() && !outlives_reader)) {
      close(fd);
      return false;
    }
    const std::string_view text(chunk.data(), static_cast<std::size_t>(got));
    source.held += text;
    if (const std::size_t end = text.find_last_of("\r\n"); end != std::string_view::npos) {
      source.redraws = text[end] == '\r';
      source.release(source.held.size() - (text.size() - end - 1));
    }
    if (source.held.size() > kLongestHeldLine) source.release(source.held.size());
    if (should_show_early(source) && release_at == kNever) release_at = Clock::now() + kUnfinishedLineDelay;
    return true;
  }

  // Whether an unfinished line is written without waiting for its end. A person wants to see a prompt or a
  // progress line now, whereas in a log whole lines matter more.
  static bool should_show_early(const Source& source) {
    return !source.held.empty() && (source.redraws || source.sink->is_terminal());
  }

  // Copies what the workers have written so far. The number of reads is bounded, since a worker may write
  // without end. It is enough for a terminal, which holds up to 64 KiB and gives 4 KiB at a time.
  void drain_sources() {
    for (auto next = sources.begin(); next != sources.end();) {
      const int fd = (next++)->first;
      for (int reads = 0; reads < 32 && copy_chunk(fd);) ++reads;
    }
  }

  void run_tasks() {
    has_tasks.clear();
    MutexLock lock(mutex);
    const auto batch = std::exchange(tasks, {});
    lock.unlock();
    for (const auto& task : batch) task();
  }

  void run() {
    watch(has_tasks.fd());
    while (running) {
      std::array<epoll_event, 64> events{};
      const int timeout = release_at == kNever ? -1 : static_cast<int>(kUnfinishedLineDelay.count());
      const int count = ::epoll_wait(epoll.get(), events.data(), events.size(), timeout);
      for (int i = 0; i < count; ++i) {
        if (events[i].data.fd == has_tasks.fd()) run_tasks();
        if (sources.contains(events[i].data.fd)) copy_chunk(events[i].data.fd);
      }
      if (Clock::now() < release_at) continue;
      release_at = kNever;
      for (const auto& [fd, source] : sources) {
        if (should_show_early(*source)) source->release(source->held.size());
      }
    }
    finished.ring();
  }
};

OutputRelay::OutputRelay()
    : copier_(std::make_shared<Copier>()),
      thread_(start_thread("rollcall-output", [copier = copier_] { copier->run(); })) {}

OutputRelay::~OutputRelay() {
  if (wait_until_ready(finish(), POLLIN, deadline_after(kLastOutputTimeout))) {
    thread_.join();
  } else {
    thread_.detach();  // It is stuck in a write, and shares ownership of its data.
  }
}

std::array<Fd, 2> OutputRelay::open(const std::string& prefix, const std::string& log_path) {
  const auto log = log_path.empty() ? nullptr : std::make_shared<LogFile>(log_path);
  const auto open_one = [&](int destination, OutputSink& sink) {
    auto [reader, writer] =
        ::isatty(destination) != 0 ? open_terminal_like(destination, prefix.size()) : open_pipe();
    ::fcntl(reader.get(), F_SETFL, O_NONBLOCK);
    copier_->post([&copier = *copier_,
                   source = std::make_shared<Source>(Source{std::move(reader), &sink, prefix, log})] {
      copier.sources[source->fd.get()] = source;
      copier.watch(source->fd.get());
    });
    return std::move(writer);
  };
  return {open_one(STDOUT_FILENO, copier_->output), open_one(STDERR_FILENO, copier_->errors)};
}

void OutputRelay::outlive_reader() { copier_->outlives_reader = true; }

void OutputRelay::say(std::string line) {
  copier_->post([&copier = *copier_, line = std::move(line)] {
    copier.drain_sources();
    copier.errors.print(&copier, "rollcall: ", concat(escape(line), '\n'));
  });
}

int OutputRelay::finish() {
  copier_->post([&copier = *copier_] {
    copier.drain_sources();
    while (!copier.sources.empty()) copier.close(copier.sources.begin()->first);
    copier.running = false;
  });
  return copier_->finished.fd();
}

}  // namespace rollcall::detail
