#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "support/command.h"

namespace rollcall::test {

/// A whole run of an example under `rollcall run`.
struct ExampleRun {
  ExampleRun(const Words& launcher_options, std::string_view example, const Words& arguments = {},
             Duration limit = kPatience) {
    Words words{"run"};
    words.insert(words.end(), launcher_options.begin(), launcher_options.end());
    words.insert(words.end(), {"--", built_program(example)});
    words.insert(words.end(), arguments.begin(), arguments.end());
    Process process(command(words));
    status = process.wait(limit);
    output = process.output();
  }

  testing::AssertionResult ended(bool well, std::string_view words) const {
    if ((status == 0) == well && output.find(words) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "expected '" << words << "'; exit code " << status << ":\n"
                                       << output;
  }
  testing::AssertionResult succeeded_with(std::string_view words) const { return ended(true, words); }
  testing::AssertionResult failed_with(std::string_view words) const { return ended(false, words); }

  /// The number that follows the first occurrence of `words`.
  double number_after(std::string_view words) const {
    return std::stod(output.substr(output.find(words)).substr(words.size()));
  }

  int status = 0;
  std::string output;
};

/// scripts/demo, with the programs of this build.
inline Process start_demo(Words arguments) {
  arguments.insert(arguments.begin(), ROLLCALL_SOURCE_FOLDER "/scripts/demo");
  return Process(arguments,
                 {{"ROLLCALL_PROGRAMS", std::filesystem::path(built_program("rollcall")).parent_path()}});
}

}  // namespace rollcall::test
