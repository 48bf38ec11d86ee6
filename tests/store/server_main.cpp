// A store server in a process of its own, for tests that kill, freeze or measure it.
// Usage: store_test_server [DESCRIPTOR_LIMIT]. It serves until its standard input ends or has a line.
#include <rollcall/store.h>
#include <sys/resource.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc > 1) {
    const rlimit limit{std::stoul(argv[1]), std::stoul(argv[1])};
    if (::setrlimit(RLIMIT_NOFILE, &limit) != 0) return 1;
  }
  const rollcall::TcpStore store({.endpoint = "127.0.0.1:0", .is_master = true});
  std::cout << "listening on " << store.endpoint() << std::endl;
  std::cin.get();
}
