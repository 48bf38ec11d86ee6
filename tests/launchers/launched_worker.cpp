// The worker that the launchers start. It calls every other worker and prints where it stands.
//
//   mpi-first=LIB, mpi-second=LIB   also initialise this MPI library, before or after joining
//   rounds=N                        join and leave this many times
//   hold                            rank 0 waits for a line of input in the middle of the job
//   crash=R                         rank R is killed in the first attempt
//   linger=R                        rank R drops out of the job, but fails only after the others have
//   at-exit                         call shutdown() from an atexit() handler that is older than the job
//   elastic                         stay in the job until SIGUSR1, for shutdown(), or SIGUSR2, for leave()
//   die-draining=R                  with `elastic`, rank R is killed once draining has begun
//   private-job                     with `elastic`, a first SIGUSR1 only runs a job of its own to its end
//   trace-itself                    join no job, and be held for good by a fork of this process
//   end-main-thread                 join no job, and wait for SIGTERM in a second thread

#include <dlfcn.h>
#include <rollcall/rollcall.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cctype>
#include <csignal>
#include <fstream>
#include <iostream>
#include <map>
#include <thread>

#include "base/text.h"

namespace {

using rollcall::detail::concat;

int rank_of_callee() { return rollcall::rank(); }
ROLLCALL_REGISTER(rank_of_callee);

std::string shout(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}
ROLLCALL_REGISTER(shout);

void say(const std::string& line) { std::cout << line + '\n' << std::flush; }

// Loaded at run time, so that one build serves both MPI families.
void call_mpi(const std::string& library, const char* name) {
  if (library.empty()) return;
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) throw std::runtime_error(::dlerror());
  const auto function = reinterpret_cast<int (*)(void*, void*)>(::dlsym(handle, name));
  if (function(nullptr, nullptr) != 0) throw std::runtime_error(concat(name, " failed"));
  say(concat(name, " done"));
}

void call_everyone() {
  for (const rollcall::WorkerInfo& worker : rollcall::get_all_worker_infos()) {
    if (rollcall::rpc_sync(worker, rank_of_callee) != worker.rank) throw std::runtime_error("wrong callee");
    if (rollcall::rpc_sync(worker, shout, "a quiet word") != "A QUIET WORD")
      throw std::runtime_error("wrong result");
  }
}

rollcall::Future<int> never_ends() {
  static auto* const promise = new rollcall::Promise<int>;
  return promise->future();
}
ROLLCALL_REGISTER(never_ends);

// The open call keeps the job draining, and a thread of the application's own can call no more from then on.
void die_when_draining() {
  rollcall::rpc_async(rollcall::rank(), never_ends).ignore();
  std::thread([self = rollcall::rank()] {
    try {
      for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1)))
        rollcall::rpc_sync(self, rank_of_callee);
    } catch (const rollcall::Error&) {
      std::raise(SIGKILL);
    }
  }).detach();
}

void stay_until_signalled(const std::string& rank_to_die, bool runs_private_job) {
  sigset_t orders;
  ::sigemptyset(&orders);
  for (const int number : {SIGUSR1, SIGUSR2}) ::sigaddset(&orders, number);
  ::pthread_sigmask(SIG_BLOCK, &orders, nullptr);
  rollcall::init_rpc();
  for (const rollcall::WorkerInfo& worker : rollcall::live_workers()) {
    try {
      if (rollcall::rpc_sync(worker, rank_of_callee) != worker.rank) throw std::runtime_error("wrong callee");
    } catch (const rollcall::Error& error) {
      if (error.code() != rollcall::ErrorCode::worker_lost) throw;
    }
  }
  const std::string self = concat("rank ", rollcall::rank(), " incarnation ", rollcall::incarnation());
  say(concat(self, " attempt ", rollcall::launch_info().attempt, " pid ", ::getpid(), " at ",
             rollcall::get_current_worker_info().ip));
  int order = 0;
  ::sigwait(&orders, &order);
  if (runs_private_job && order == SIGUSR1) {
    rollcall::Agent own({.rank = 0, .world_size = 1, .master_endpoint = "127.0.0.1:0"});
    own.join();
    own.shutdown();
    say("the private job has ended");
    ::sigwait(&orders, &order);
  }
  if (order == SIGUSR2) {
    rollcall::leave();
    return say(self + " has left in good order");
  }
  if (rank_to_die == concat(rollcall::rank())) die_when_draining();
  rollcall::shutdown();
  say(self + " has finished");
}

// Attaches to this process from a fork, as LeakSanitizer does at exit, and never lets go.
[[noreturn]] void trace_itself() {
  ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  const pid_t self = ::getpid();
  if (::fork() == 0) {
    std::signal(SIGTERM, SIG_IGN);
    const bool holds =
        ::ptrace(PTRACE_ATTACH, self, nullptr, nullptr) == 0 && ::waitpid(self, nullptr, __WALL) == self;
    say(holds ? "tracing works" : "tracing is not permitted");
  }
  for (;;) ::pause();
}

// Leaves a process that /proc shows as a zombie, though its second thread runs and can act on SIGTERM.
[[noreturn]] void end_main_thread() {
  sigset_t stop;
  ::sigemptyset(&stop);
  ::sigaddset(&stop, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  std::thread([stop] {
    for (std::string stat; stat.find(") Z ") == std::string::npos; std::this_thread::yield())
      std::getline(std::ifstream("/proc/self/stat"), stat);
    say(concat("ready=", ::getpid()));
    int number = 0;
    ::sigwait(&stop, &number);
    say("saved");
    ::_exit(0);
  }).detach();
  for (;;) ::syscall(SYS_exit, 0);
}

int work(std::map<std::string, std::string> options) {
  if (options.contains("end-main-thread")) end_main_thread();
  if (options.contains("trace-itself")) trace_itself();
  if (options.contains("elastic")) {
    stay_until_signalled(options["die-draining"], options.contains("private-job"));
    return 0;
  }
  if (options.contains("at-exit")) {
    std::atexit([] {
      rollcall::shutdown();
      say("shut down at exit");
    });
    rollcall::init_rpc();
    call_everyone();
    return 0;
  }
  const rollcall::LaunchInfo launch = rollcall::launch_info();
  if (options["linger"] == concat(launch.rank)) {
    {
      const rollcall::Scope scope{rollcall::Options{}};
      rollcall::barrier();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    return 7;
  }
  call_mpi(options["mpi-first"], "MPI_Init");
  options.try_emplace("rounds", "1");
  for (int round = 0; round < std::stoi(options["rounds"]); ++round) {
    rollcall::init_rpc();
    if (round == 0) call_mpi(options["mpi-second"], "MPI_Init");
    rollcall::barrier();
    if (launch.attempt == 0 && options["crash"] == concat(launch.rank)) std::raise(SIGKILL);
    call_everyone();
    rollcall::barrier();
    if (options.contains("hold") && rollcall::is_master()) {
      say("holding");
      std::cin.get();
    }
    rollcall::barrier();
    call_everyone();
    say(concat(launch.launcher, " attempt ", launch.attempt, " rank ", rollcall::rank(), '/',
               rollcall::world_size(), " local ", rollcall::local_rank(), '/', rollcall::local_world_size(),
               " host ", rollcall::host_rank(), '/', rollcall::num_hosts(), " at ",
               rollcall::get_current_worker_info().ip));
    rollcall::shutdown();
  }
  call_mpi(options["mpi-first"] + options["mpi-second"], "MPI_Finalize");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  std::map<std::string, std::string> options;
  for (int i = 1; i < argc; ++i) {
    const auto parts = rollcall::detail::split(argv[i], '=');
    options[std::string(parts.front())] = parts.back();
  }
  try {
    return work(options);
  } catch (const std::exception& error) {
    say(concat("error: ", error.what()));
    return 1;
  }
}
