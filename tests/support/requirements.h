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

/// Skips the test unless all the programs are installed. With ROLLCALL_REQUIRE_ALL=1, fails it instead.
#define REQUIRE_PROGRAMS(...)                                                                           \
  if (const std::string missing = ::rollcall::test::missing_program({__VA_ARGS__}); !missing.empty()) { \
    if (::rollcall::test::everything_is_required()) GTEST_FAIL() << missing;                            \
    GTEST_SKIP() << missing;                                                                            \
  }
