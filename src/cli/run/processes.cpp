#include "cli/run/processes.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <thread>

#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/common/process_setup.h"
#include "cli/common/timings.h"
#include "cli/run/process_table.h"

namespace rollcall::detail {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> merged_environment(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : variables) {
    if (!value.empty()) entries.push_back(concat(name, '=', value));
  }
  return entries;
}

void reap_killed(pid_t child) {
  for (TimePoint next_line = deadline_after(kUnkillableReportInterval);
       ::waitpid(child, nullptr, WNOHANG) == 0;) {
    std::this_thread::sleep_for(kReapPollInterval);
    if (Clock::now() < next_line) continue;
    log_warn(describe_unkillable(concat("pid ", child)));
    next_line = deadline_after(kUnkillableReportInterval);
  }
}

}  // namespace

pid_t spawn(std::vector<std::string> command, const std::map<std::string, std::string>& variables, int input,
            int output, int errors) {
  std::vector<std::string> environment = merged_environment(variables);
  const std::vector<char*> argv = null_terminated(command);
  const std::vector<char*> envp = null_terminated(environment);
  const rlimit& limit = original_descriptor_limit();
  const Fd nothing = checked_fd(::open("/dev/null", O_RDONLY | O_CLOEXEC), "cannot open /dev/null");
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw SystemError("cannot make a pipe");
  const Fd exec_result(ends[0]);
  Fd exec_report(ends[1]);
  const pid_t parent = ::getpid();
  keep_all_on_fork();  // ThreadSanitizer and Valgrind turn vfork() into fork().
  // With fork(), copying this process for each worker takes a twentieth of a short job's time. posix_spawn()
  // cannot set the signal that kills the child when its parent dies.
  // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  const pid_t pid = ::vfork();
  if (pid < 0) throw SystemError("cannot start a process");
  if (pid == 0) {  // It runs in our memory, so only system calls from here on.
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(1);
    ::dup2(input >= 0 ? input : nothing.get(), STDIN_FILENO);
    ::dup2(output, STDOUT_FILENO);
    ::dup2(errors, STDERR_FILENO);
    ::setrlimit(RLIMIT_NOFILE, &limit);
    std::signal(SIGPIPE, SIG_DFL);
    sigset_t none;
    ::sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    ::execvpe(argv[0], argv.data(), envp.data());
    const int number = errno;
    ::_exit(::write(exec_report.get(), &number, sizeof number) > 0 ? 127 : 126);
  }
  // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  exec_report = Fd();
  int number = 0;
  if (TEMP_FAILURE_RETRY(::read(exec_result.get(), &number, sizeof number)) <= 0) return pid;
  ::waitpid(pid, nullptr, 0);
  const bool is_here = command[0].find('/') == std::string::npos && ::access(argv[0], X_OK) == 0;
  throw SystemError(
      concat("cannot run ", quote(command[0]), is_here ? " (for the one here, put ./ first)" : ""), number);
}

void signal_group(pid_t child, int number) {
  if (const pid_t group = ::getpgid(child); group > 0 && group != child)
    ::kill(child, number);  // It has left its group.
  ::kill(-child, number);
}

std::set<pid_t> list_children() {
  std::set<pid_t> children;
  const ProcessTable table;
  for (const ProcessEntry& child : table.children_of(::getpid())) children.insert(child.pid);
  return children;
}

void kill_descendants(const std::set<pid_t>& spared) {
  for (;;) {
    std::set<pid_t> children = list_children();
    // One that has become another user's cannot be killed, and must not be waited for.
    std::erase_if(children,
                  [&](pid_t child) { return spared.contains(child) || ::kill(child, SIGKILL) != 0; });
    if (children.empty()) return;
    for (const pid_t child : children) reap_killed(child);
  }
}

std::string describe_unkillable(const std::string& who) {
  return concat("waiting for ", who,
                ", which SIGKILL has not ended; a driver, a file system or a debugger holds it");
}

std::string signal_name(int number) {
  static const std::map<int, const char*> names{
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"}};
  const auto found = names.find(number);
  return found != names.end() ? found->second : concat("signal ", number);
}

std::string describe_exit(int wait_status) {
  if (WIFEXITED(wait_status)) return concat("exited with status ", WEXITSTATUS(wait_status));
  return concat("was killed by ", signal_name(WTERMSIG(wait_status)),
                WCOREDUMP(wait_status) ? " (core dumped)" : "");
}

int shell_status(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

}  // namespace rollcall::detail
