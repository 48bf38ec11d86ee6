#pragma once

#include <string>
#include <string_view>

#include "cli/run/cluster.h"

// What the nodes of `rollcall run` leave in the store, as text. Reading throws invalid_argument.
namespace rollcall::detail {

std::string encode_event(ClusterEvent::Kind kind, const Failure& failure = {});
ClusterEvent decode_event(std::string_view text);

struct NodeRecord {
  int workers = 0;
  std::string settings;  ///< Those that all nodes must share.
  std::string owner;     ///< Its host and pid.

  std::string encode() const;
  static NodeRecord decode(std::string_view text);
};

int number_in(std::string_view word, int highest);

}  // namespace rollcall::detail
