#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "support/process.h"

namespace rollcall::test {

using Words = std::vector<std::string>;

/// The rollcall command with these arguments.
inline Words command(Words arguments) {
  arguments.insert(arguments.begin(), built_program("rollcall"));
  return arguments;
}

/// `rollcall run OPTIONS -- sh -c SCRIPT`.
inline Words run_script(Words options, const std::string& script) {
  options.insert(options.begin(), "run");
  options.insert(options.end(), {"--", "sh", "-c", script});
  return command(options);
}

/// Whether the process ends with this status, having written each of `words`.
inline testing::AssertionResult ends_with(Process& process, int status, const Words& words = {}) {
  const int actual = process.wait();
  const std::string output = process.output();
  if (actual != status) return testing::AssertionFailure() << "status " << actual << " after:\n" << output;
  for (const std::string& word : words) {
    if (output.find(word) == std::string::npos) {
      return testing::AssertionFailure() << "'" << word << "' is not in:\n" << output;
    }
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult ends_with(Process&& process, int status, const Words& words = {}) {
  return ends_with(process, status, words);
}

}  // namespace rollcall::test
