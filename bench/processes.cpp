// A benchmark program's command line, output and worker processes.

#include <netinet/in.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <stdexcept>

#include "harness.h"

namespace bench {
namespace {

constexpr int kMostWorkers = 64;

Cell parse_cell(std::span<char*> arguments) {
  if (arguments.empty()) throw std::runtime_error("no workload was given; scripts/bench runs this program");
  Cell cell;
  cell.workload = arguments.front();
  for (const std::string argument : arguments.subspan(1)) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("variant=")) {
      cell.variant = value;
    } else if (argument.starts_with("bytes=")) {
      cell.bytes = std::stoull(value);
    } else if (argument.starts_with("workers=")) {
      cell.workers = std::stoi(value);
    } else if (argument.starts_with("seconds=")) {
      cell.seconds = Seconds(std::stod(value));
    } else {
      throw std::runtime_error("unknown argument '" + argument + "'");
    }
  }
  return cell;
}

int exit_code_of(const std::function<void()>& body) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace

int run_cell(int argc, char** argv, const std::function<void(const Cell&)>& body) {
  return exit_code_of([&] { body(parse_cell({argv + 1, argv + argc})); });
}

void report(std::string_view name, double value) {
  std::printf("metric %s %.6g\n", std::string(name).c_str(), value);
  std::fflush(stdout);
}

void check(bool correct, const char* what) {
  if (!correct) throw std::runtime_error(std::string(what) + " is wrong");
}

struct Seat::Shared {
  pthread_barrier_t everyone;
  pthread_barrier_t clients;
  std::array<int, kMostWorkers / 2> ports;
  std::array<pid_t, kMostWorkers> pids;
};

namespace {
const Seat::Shared* shared_by_workers = nullptr;
}  // namespace

Seconds cpu_time_of_workers() {
  check(shared_by_workers != nullptr, "the way that the workers were started");
  Seconds total{0};
  for (const pid_t pid : shared_by_workers->pids) {
    if (pid == 0) break;
    clockid_t clock = 0;
    timespec time{};
    check(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &time) == 0, "a worker's clock");
    total += std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }
  return total;
}

int Seat::exchange_ports(int port) {
  if (is_server()) shared_.ports.at(rank_ / 2) = port;
  wait_for_everyone();
  return shared_.ports.at(rank_ / 2);
}

void Seat::wait_for_everyone() { pthread_barrier_wait(&shared_.everyone); }
void Seat::wait_for_clients() { pthread_barrier_wait(&shared_.clients); }

void run_workers(const Cell& cell, const std::function<void(Seat&)>& body) {
  check(cell.workers >= 2 && cell.workers <= kMostWorkers && cell.workers % 2 == 0, "the number of workers");
  void* memory =
      mmap(nullptr, sizeof(Seat::Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(memory != MAP_FAILED, "mmap's result");
  auto& shared = *static_cast<Seat::Shared*>(memory);
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared.everyone, &attributes, cell.workers);
  pthread_barrier_init(&shared.clients, &attributes, cell.workers / 2);

  for (int rank = 0; rank < cell.workers; ++rank) {
    const pid_t pid = fork();
    check(pid >= 0, "fork's result");
    if (pid > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // This is what ends the rest after a failure.
    shared.pids.at(rank) = getpid();
    shared_by_workers = &shared;
    Seat seat(rank, shared);
    std::exit(exit_code_of([&] { body(seat); }));
  }
  for (int status = 0; wait(&status) > 0;) {
    if (WIFSIGNALED(status))
      throw std::runtime_error("a worker died of signal " + std::to_string(WTERMSIG(status)));
    if (status != 0) throw std::runtime_error("a worker failed");
  }
}

LoopbackSocket::LoopbackSocket() : fd(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  const int on = 1;  // Lets another socket listen on the port that this one keeps from strangers.
  check(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
            bind(fd, reinterpret_cast<sockaddr*>(&address), size) == 0 &&
            getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) == 0,
        "the result of binding a socket");
  port = ntohs(address.sin_port);
}

}  // namespace bench
