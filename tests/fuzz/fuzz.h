#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

/// Ends the run, so that libFuzzer saves the input, unless the condition holds.
#define FUZZ_CHECK(condition) \
  ((condition) ? void()       \
               : (std::fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition), std::abort()))

namespace rollcall::test {

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace rollcall::test
