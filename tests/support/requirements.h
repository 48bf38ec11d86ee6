#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>
#include <string_view>

namespace rollcall::test {

/// The full path of a program on PATH or in the system's sbin folders, or "".
std::string find_program(std::string_view name);

/// Names the first of these programs that is not installed, or gives "".
std::string missing_program(std::initializer_list<std::string_view> names);

/// Whether ROLLCALL_REQUIRE_ALL is set.
bool everything_is_required();

}  // namespace rollcall::test

/// Skips the test if `reason`, a string, is not empty. With ROLLCALL_REQUIRE_ALL=1, fails it instead.
#define SKIP_FOR_LACK_OF(reason)                                             \
  if (const std::string missing = (reason); !missing.empty()) {              \
    if (::rollcall::test::everything_is_required()) GTEST_FAIL() << missing; \
    GTEST_SKIP() << missing;                                                 \
  }

/// The same unless all the programs are installed.
#define REQUIRE_PROGRAMS(...) SKIP_FOR_LACK_OF(::rollcall::test::missing_program({__VA_ARGS__}))
