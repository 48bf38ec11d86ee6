#pragma once

#include <rollcall/error.h>

#include <cstdio>
#include <cstdlib>

namespace compat {

inline void check(bool holds, const char* condition, int line) {
  if (holds) return;
  std::printf("line %d: %s does not hold\n", line, condition);
  std::fflush(stdout);
  std::_Exit(1);
}

template <class Action>
bool throws(rollcall::ErrorCode code, Action action) {
  try {
    action();
  } catch (const rollcall::Error& error) {
    return error.code() == code;
  }
  return false;
}

}  // namespace compat

#define CHECK(...) ::compat::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define CHECK_THROWS(code, ...) CHECK(::compat::throws(::rollcall::ErrorCode::code, [&] { __VA_ARGS__; }))
