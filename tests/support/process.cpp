#include "support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "base/text.h"
#include "net/socket.h"

namespace rollcall::test {

using detail::checked_fd;
using detail::concat;
using detail::Fd;
using detail::SystemError;

namespace {

std::vector<char*> as_pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const Environment& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : variables) entries.push_back(concat(name, '=', value));
  return entries;
}

}  // namespace

Process::Process(const std::vector<std::string>& command, const Environment& variables) {
  std::vector<std::string> words = command;
  std::vector<std::string> entries = environment_with(variables);
  const std::vector<char*> argv = as_pointers(words);
  const std::vector<char*> envp = as_pointers(entries);
  std::array<int, 2> in{};
  std::array<int, 2> out{};
  // The input is a socket so that writing to a dead child raises no SIGPIPE.
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, in.data()) != 0 ||
      ::pipe2(out.data(), O_CLOEXEC) != 0) {
    throw SystemError("cannot make a pipe");
  }
  input_ = Fd(in[1]);
  output_pipe_ = Fd(out[0]);
  ::fcntl(output_pipe_.get(), F_SETFL, O_NONBLOCK);
  pid_ = ::fork();
  if (pid_ == 0) {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::signal(SIGINT, SIG_DFL);  // A shell ignores it in background jobs, and that is inherited.
    ::dup2(in[0], STDIN_FILENO);
    ::dup2(out[1], STDOUT_FILENO);
    ::dup2(out[1], STDERR_FILENO);
    ::execvpe(argv[0], argv.data(), envp.data());
    ::_exit(127);
  }
  const Fd child_input(in[0]);  // Only now, as a child of fork() closes every Fd.
  const Fd child_output(out[1]);
  if (pid_ < 0) throw SystemError("cannot fork");
  ::setpgid(pid_, pid_);
  pidfd_ = checked_fd(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)), "cannot watch a child");
  collector_ = std::thread([this] { collect(); });
}

Process::~Process() {
  ::kill(-pid_, SIGKILL);
  collector_.join();
  ::waitpid(pid_, nullptr, 0);  // Only now, so that the id could not be given to another process before.
}

void Process::collect() {
  std::array<pollfd, 2> sources{{{output_pipe_.get(), POLLIN, 0}, {pidfd_.get(), POLLIN, 0}}};
  for (bool ended = false; !ended;) {
    if (::poll(sources.data(), sources.size(), -1) < 0) continue;
    ended = sources[1].revents != 0;
    const std::lock_guard lock(mutex_);
    std::array<char, 4096> chunk{};
    ssize_t got = 0;
    while ((got = ::read(output_pipe_.get(), chunk.data(), chunk.size())) > 0) {
      output_.append(chunk.data(), static_cast<std::size_t>(got));
    }
    if (got == 0) sources[0].fd = -1;
    if (ended) {
      siginfo_t info{};
      ::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOWAIT);
      status_ = info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
    }
    changed_.notify_all();
  }
}

void Process::signal(int number) const { ::kill(pid_, number); }

void Process::tell(std::string_view line) const {
  const std::string text = concat(line, '\n');
  ::send(input_.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

std::string Process::await(std::string_view text, Duration limit) {
  std::unique_lock lock(mutex_);
  std::size_t start = 0;
  std::size_t end = std::string::npos;
  changed_.wait_until(lock, detail::waitable(detail::deadline_after(limit)), [&] {
    start = output_.find(text);
    if (start != std::string::npos) end = output_.find('\n', start + text.size());
    return end != std::string::npos || status_;
  });
  if (end == std::string::npos) throw std::runtime_error(concat("no line with '", text, "' in:\n", output_));
  return output_.substr(start + text.size(), end - start - text.size());
}

int Process::wait(Duration limit) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_until(lock, detail::waitable(detail::deadline_after(limit)),
                           [&] { return status_.has_value(); })) {
    throw std::runtime_error(concat("process ", pid_, " still runs after ", limit, "; it wrote:\n", output_));
  }
  return *status_;
}

bool Process::is_running() const {
  const std::lock_guard lock(mutex_);
  return !status_;
}

std::string Process::output() const {
  const std::lock_guard lock(mutex_);
  return output_;
}

ReservedPort::ReservedPort()
    : socket_(checked_fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket")) {
  const detail::Address any_port = *detail::numeric_address({"127.0.0.1", 0});
  if (::bind(socket_.get(), any_port.get(), any_port.length) != 0) throw SystemError("cannot reserve a port");
  const int on = 1;
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  port_ = detail::local_address(socket_.get()).endpoint().port;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "rollcall-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw SystemError("cannot make a temporary folder");
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ScopedEnvironment::ScopedEnvironment(const Environment& variables) {
  for (const auto& [name, value] : variables) {
    const char* old = std::getenv(name.c_str());
    previous_[name] = old != nullptr ? std::optional<std::string>(old) : std::nullopt;
    ::setenv(name.c_str(), value.c_str(), 1);
  }
}

ScopedEnvironment::~ScopedEnvironment() {
  for (const auto& [name, value] : previous_) {
    if (value) {
      ::setenv(name.c_str(), value->c_str(), 1);
    } else {
      ::unsetenv(name.c_str());
    }
  }
}

std::string built_program(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

}  // namespace rollcall::test
