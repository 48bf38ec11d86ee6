#pragma once

#include <gtest/gtest.h>
#include <rollcall/error.h>

#include <initializer_list>
#include <string_view>

namespace rollcall::test {

/// Whether `action` throws an Error with this code, whose text holds each of `words`.
template <class Action>
testing::AssertionResult fails_with(Action&& action, ErrorCode code,
                                    std::initializer_list<std::string_view> words = {}) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() != code)
      return testing::AssertionFailure() << "threw " << error.code() << ": " << error.what();
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << "'" << word << "' is not in: " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "did not throw";
}

}  // namespace rollcall::test

/// EXPECT_ERROR(store.get("k"), timeout, "'k'"): the statement throws that code, with those words in its
/// text.
#define EXPECT_ERROR(statement, code, ...) \
  EXPECT_TRUE(::rollcall::test::fails_with([&] { statement; }, ::rollcall::ErrorCode::code, {__VA_ARGS__}))
