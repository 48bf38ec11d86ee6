// The manual's code compiles, and its links lead somewhere.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/text.h"
#include "support/command.h"

namespace rollcall::test {
namespace {

namespace fs = std::filesystem;
using detail::concat;

const fs::path kRoot = ROLLCALL_SOURCE_FOLDER;

std::string read_text(const fs::path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

std::vector<fs::path> pages() {
  std::vector<fs::path> found{kRoot / "README.md", kRoot / "CONTRIBUTING.md"};
  for (const auto& entry : fs::recursive_directory_iterator(kRoot / "docs")) {
    if (entry.path().extension() == ".md") found.push_back(entry.path());
  }
  return found;
}

// A page's cpp blocks as one file. A block under the line <!-- statements --> becomes a function's body.
std::string code_of(const fs::path& page) {
  std::string code;
  std::string previous;
  std::optional<std::string> closing;
  int number = 0;
  std::ifstream text(page);
  for (std::string line; std::getline(text, line); previous = line) {
    ++number;
    if (closing) {
      code += concat(line == "```" ? *std::exchange(closing, std::nullopt) : line, '\n');
    } else if (line == "```cpp") {
      closing = previous == "<!-- statements -->" ? "}" : "";
      if (!closing->empty()) code += concat("void statements_", number, "() {\n");
      code += concat("#line ", number + 1, " \"", page.string(), "\"\n");
    }
  }
  return code;
}

// Whether a page has a heading with this anchor.
bool has_anchor(const fs::path& page, const std::string& anchor) {
  std::ifstream text(page);
  for (std::string line; std::getline(text, line);) {
    if (!line.starts_with('#')) continue;
    std::string slug = detail::to_lower(line.substr(line.find(' ') + 1));
    std::erase_if(slug, [](unsigned char c) { return std::ispunct(c) != 0 && c != '-' && c != '_'; });
    std::ranges::replace(slug, ' ', '-');
    if (slug == anchor) return true;
  }
  return false;
}

TEST(Docs, TheirCodeCompiles) {
  const TemporaryFolder folder;
  const auto compile = [&](Words arguments) {
    arguments.insert(arguments.begin(), {ROLLCALL_COMPILER, "-std=c++20", "-I", kRoot / "include"});
    return ends_with(Process(arguments), 0);
  };
  // The headers take most of the time, so they are precompiled for all pages.
  const fs::path headers = folder.path() / "headers.h";
  std::ofstream(headers)
      << "#include <rollcall/rendezvous.h>\n#include <rollcall/rollcall.h>\n"
         "#include <rollcall/store.h>\n#include <complex>\n#include <deque>\n#include <iostream>\n"
         "using namespace std::chrono_literals;\n";
  ASSERT_TRUE(compile({"-x", "c++-header", headers, "-o", headers.string() + ".gch"}));

  int compiled = 0;
  for (const fs::path& page : pages()) {
    const std::string code = code_of(page);
    if (code.empty() || page.filename() == "tutorial.md") continue;  // Its programs are in examples/tutorial.
    const fs::path file = folder.path() / "page.cpp";
    std::ofstream(file) << code;
    EXPECT_TRUE(compile({"-fsyntax-only", "-include", headers, file}));
    ++compiled;
  }
  EXPECT_GT(compiled, 3);
}

TEST(Docs, TheReadmeShowsTheHelloExample) {
  const std::string hello = read_text(kRoot / "examples/hello.cpp");
  EXPECT_NE(read_text(kRoot / "README.md").find(hello.substr(hello.find("#include"))), std::string::npos);
}

TEST(Docs, TheirLinksLeadSomewhere) {
  int links = 0;
  for (const fs::path& page : pages()) {
    bool in_code = false;
    std::ifstream text(page);
    for (std::string line; std::getline(text, line);) {
      if (line.starts_with("```")) in_code = !in_code;
      for (std::size_t at = line.find("]("); !in_code && at != std::string::npos;
           at = line.find("](", at + 1)) {
        const std::string link = line.substr(at + 2, line.find(')', at) - at - 2);
        if (link.starts_with("http")) continue;
        const auto parts = detail::split(link, '#');
        const fs::path target = parts[0].empty() ? page : page.parent_path() / parts[0];
        EXPECT_TRUE(fs::exists(target) && (parts.size() == 1 || has_anchor(target, std::string(parts[1]))))
            << page.filename() << " links to " << link;
        ++links;
      }
    }
  }
  EXPECT_GT(links, 10);
}

}  // namespace
}  // namespace rollcall::test
