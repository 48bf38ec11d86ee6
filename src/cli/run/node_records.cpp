#include "cli/run/node_records.h"

#include <algorithm>

#include "base/settings.h"
#include "base/text.h"

namespace rollcall::detail {

int number_in(std::string_view word, int highest) {
  return static_cast<int>(Setting{"a record in the store", std::string(word)}.as_integer(0, highest));
}

int node_of_record(std::string_view key) { return number_in(key.substr(key.find('/') + 1), kMaxWorldSize); }

std::string encode_event(ClusterEvent::Kind kind, const Failure& failure) {
  return concat(static_cast<int>(kind), ' ', failure.status, ' ', failure.text);
}

ClusterEvent decode_event(std::string_view text) {
  auto words = split(text, ' ');
  words.resize(std::max<std::size_t>(words.size(), 2));
  const int kind = number_in(words[0], static_cast<int>(ClusterEvent::Kind::aborted));
  text.remove_prefix(std::min(text.size(), words[0].size() + words[1].size() + 2));
  return {static_cast<ClusterEvent::Kind>(kind), {number_in(words[1], 255), std::string(text)}};
}

std::string NodeRecord::encode() const { return concat(workers, '\n', settings, '\n', owner); }

NodeRecord NodeRecord::decode(std::string_view text) {
  auto lines = split(text, '\n');
  lines.resize(3);
  return {number_in(lines[0], kMaxWorldSize), std::string(lines[1]), std::string(lines[2])};
}

}  // namespace rollcall::detail
