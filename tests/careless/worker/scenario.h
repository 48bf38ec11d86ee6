#pragma once

#include <rollcall/rollcall.h>

#include <functional>
#include <string>
#include <thread>

#include "support/sanitizers.h"

namespace careless {

using namespace std::chrono_literals;
namespace rc = rollcall;
using rc::test::kSanitized;

inline constexpr std::size_t kMiB = std::size_t{1} << 20;

/// Gives a name to what every worker of a job does. A scenario joins and leaves by itself.
struct Scenario {
  Scenario(const char* name, std::function<void()> body);
};

/// Ends the process with status 1, saying what is wrong, unless the condition holds.
void require(bool holds, const std::string& what);

template <class Action>
void require_error(rc::ErrorCode code, const std::string& what, Action action) {
  try {
    action();
  } catch (const rc::Error& error) {
    return require(error.code() == code, what + " threw: " + error.what());
  }
  require(false, what + " did not throw");
}

/// A size from /proc/self/status, such as "VmHWM", in bytes.
std::size_t memory_figure(const std::string& name);

/// Returns a figure once it has stopped growing.
template <class Read>
auto once_steady(Read read) {
  for (auto before = read();; before = read()) {
    std::this_thread::sleep_for(300ms);
    if (read() <= before) return before;
  }
}

int echo(int value);

}  // namespace careless
