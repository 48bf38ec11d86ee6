#include "cli/run/output_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "base/text.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

// A longer line is passed on in pieces, between which other workers' lines may come.
constexpr std::size_t kLongestHeldLine = std::size_t{1} << 20;
constexpr std::chrono::milliseconds kUnfinishedLineDelay{100};

/// Where the cursor stands in a terminal or file.
struct Cursor {
  /// The source whose line has not ended yet, or null.
  const void* owner = nullptr;
  bool at_left_edge = true;
};

struct Sink {
  int fd;
  Cursor* cursor;
  bool is_terminal = ::isatty(fd) != 0;
  bool has_no_reader = false;
  bool has_complained = false;

  void write(std::string_view text) {
    while (!text.empty()) {
      const ssize_t written = ::write(fd, text.data(), text.size());
      if (written >= 0) {
        text.remove_prefix(static_cast<std::size_t>(written));
      } else if (errno == EAGAIN) {
        wait_until_ready(fd, POLLOUT, kNever);
      } else if (errno != EINTR) {
        has_no_reader = errno == EPIPE;
        // A full disk should not end the job, but neither should it go unmentioned.
        if (!has_no_reader && !std::exchange(has_complained, true)) {
          const SystemError problem("rollcall: the workers' output is being lost");
          std::fprintf(stderr, "%s\n", problem.what());
        }
        return;
      }
    }
  }

  // A carriage return starts the line again, so the prefix is repeated after it.
  void print(const void* source, std::string_view prefix, std::string_view text) {
    if (text.empty()) return;
    std::string out;
    if (cursor->owner != nullptr && cursor->owner != source) {
      out += '\n';
      *cursor = {};
    }
    while (!text.empty()) {
      const std::size_t end = text.find_first_of("\r\n");
      const std::string_view piece = text.substr(0, end == std::string_view::npos ? end : end + 1);
      const bool only_moves = piece == "\r" || (piece == "\n" && cursor->owner != nullptr);
      if (cursor->at_left_edge && !only_moves) out += prefix;
      out += piece;
      *cursor = {piece.back() == '\n' ? nullptr : source, end != std::string_view::npos};
      text.remove_prefix(piece.size());
    }
    write(out);
  }
};

struct Source {
  Fd fd;
  Sink* sink;
  std::string prefix;
  std::string held{};    // The start of a line that has not ended.
  bool redraws = false;  // Whether that line began with a carriage return.

  void release(std::size_t size) {
    sink->print(this, prefix, std::string_view(held).substr(0, size));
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

struct OutputRelay::State {
  std::mutex mutex;  // Guards `tasks`. Everything below the doorbells belongs to the thread.
  std::vector<std::function<void()>> tasks;
  Doorbell has_tasks;
  Doorbell finished;

  Fd epoll = checked_fd(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance");
  std::array<Cursor, 2> cursors;
  Sink output{STDOUT_FILENO, cursors.data()};
  Sink errors{STDERR_FILENO, &cursors[is_same_file(STDOUT_FILENO, STDERR_FILENO) ? 0 : 1]};
  std::map<int, std::shared_ptr<Source>> sources;
  std::vector<char> chunk = std::vector<char>(std::size_t{64} << 10);
  TimePoint release_at = kNever;
  bool running = true;

  void post(std::function<void()> task) {
    const std::lock_guard lock(mutex);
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
    if (source.sink->cursor->owner == &source) source.sink->print(&source, "", "\n");
    ::epoll_ctl(epoll.get(), EPOLL_CTL_DEL, fd, nullptr);
    sources.erase(fd);
  }

  // Reads one chunk, and returns whether there may be more.
  bool pump(int fd) {
    Source& source = *sources.at(fd);
    const ssize_t got = ::read(fd, chunk.data(), chunk.size());
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    // With nobody reading, the worker gets the broken pipe that it would get alone.
    if (got <= 0 || source.sink->has_no_reader) {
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
    if (is_awaited(source) && release_at == kNever) release_at = Clock::now() + kUnfinishedLineDelay;
    return true;
  }

  // A person wants to see a prompt or a progress line now. In a log, whole lines matter more.
  static bool is_awaited(const Source& source) {
    return !source.held.empty() && (source.redraws || source.sink->is_terminal);
  }

  // Bounded, as a worker may write without end. A terminal gives 4 KiB at a time and holds up to 64 KiB.
  void catch_up() {
    for (auto next = sources.begin(); next != sources.end();) {
      const int fd = (next++)->first;
      for (int reads = 0; reads < 32 && pump(fd);) ++reads;
    }
  }

  void run_tasks() {
    has_tasks.clear();
    std::unique_lock lock(mutex);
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
        if (sources.contains(events[i].data.fd)) pump(events[i].data.fd);
      }
      if (Clock::now() < release_at) continue;
      release_at = kNever;
      for (const auto& [fd, source] : sources) {
        if (is_awaited(*source)) source->release(source->held.size());
      }
    }
    finished.ring();
  }
};

OutputRelay::OutputRelay()
    : state_(std::make_shared<State>()),
      thread_(start_thread("rollcall-output", [state = state_] { state->run(); })) {}

OutputRelay::~OutputRelay() {
  if (wait_until_ready(finish(), POLLIN, deadline_after(Duration(0.2)))) {
    thread_.join();
  } else {
    thread_.detach();  // It is stuck in a write, and owns its state.
  }
}

Fd OutputRelay::open(int destination, std::string prefix) {
  auto [reader, writer] =
      ::isatty(destination) != 0 ? open_terminal_like(destination, prefix.size()) : open_pipe();
  ::fcntl(reader.get(), F_SETFL, O_NONBLOCK);
  Sink* sink = destination == STDOUT_FILENO ? &state_->output : &state_->errors;
  state_->post([&state = *state_,
                source = std::make_shared<Source>(Source{std::move(reader), sink, std::move(prefix)})] {
    state.sources[source->fd.get()] = source;
    state.watch(source->fd.get());
  });
  return std::move(writer);
}

void OutputRelay::say(std::string line) {
  state_->post([&state = *state_, line = std::move(line)] {
    state.catch_up();
    state.errors.print(&state, "rollcall: ", concat(escape(line), '\n'));
  });
}

int OutputRelay::finish() {
  state_->post([&state = *state_] {
    state.catch_up();
    while (!state.sources.empty()) state.close(state.sources.begin()->first);
    state.running = false;
  });
  return state_->finished.fd();
}

}  // namespace rollcall::detail
