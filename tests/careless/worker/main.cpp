// Runs the scenario that its argument names, and exits with 0 if the library behaved.
#include <fstream>
#include <iostream>
#include <map>

#include "scenario.h"

// ThreadSanitizer would end a child of fork() that starts a thread.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __tsan_default_options() { return "die_after_fork=0"; }

namespace careless {
namespace {

std::map<std::string, std::function<void()>>& scenarios() {
  static std::map<std::string, std::function<void()>> all;
  return all;
}

}  // namespace

Scenario::Scenario(const char* name, std::function<void()> body) {
  scenarios().emplace(name, std::move(body));
}

void require(bool holds, const std::string& what) {
  if (holds) return;
  std::cout << "wrong: " << what << std::endl;
  std::_Exit(1);
}

std::size_t memory_figure(const std::string& name) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name + ':')) return std::stoul(line.substr(name.size() + 1)) * 1024;
  }
  throw std::runtime_error("there is no " + name);
}

int echo(int value) { return value; }
ROLLCALL_REGISTER(echo);

}  // namespace careless

int main(int argc, char** argv) try {
  careless::scenarios().at(argc == 2 ? argv[1] : "")();
  return 0;
} catch (const std::exception& error) {
  careless::require(false, error.what());
}
