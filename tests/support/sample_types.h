#pragma once

#include <rollcall/fields.h>

#include <chrono>
#include <cstdint>

// Types that together reach every built-in codec.
namespace rollcall::test {

enum class Colour : std::uint8_t { red, green };

struct Tree {
  std::string label;
  std::vector<Tree> children;
  bool operator==(const Tree&) const = default;
};
ROLLCALL_FIELDS(Tree, label, children)

struct Everything {
  bool flag = false;
  Colour colour = Colour::red;
  std::vector<double> numbers;
  std::vector<bool> flags;
  std::array<std::int16_t, 3> triple{};
  std::array<std::string, 2> words;
  std::map<std::string, std::optional<std::int64_t>> map;
  std::unordered_map<std::int32_t, std::vector<std::byte>> hashed;
  std::set<std::uint16_t> set;
  std::variant<std::monostate, char, std::pair<float, std::string>> choice;
  std::tuple<std::chrono::milliseconds, WorkerInfo> tuple;
  Tree tree;
  bool operator==(const Everything&) const = default;
};
ROLLCALL_FIELDS(Everything, flag, colour, numbers, flags, triple, words, map, hashed, set, choice, tuple,
                tree)

/// The bytes of a value.
template <class T>
std::string encoded(const T& value) {
  detail::Payload payload;
  Writer(payload, true).write(value);
  payload.flatten();
  return std::string(payload.text());
}

template <class T>
T decoded(std::string_view bytes) {
  return detail::decode<T>(detail::Payload::copy_of(bytes));
}

}  // namespace rollcall::test
