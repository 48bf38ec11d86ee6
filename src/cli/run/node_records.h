#pragma once

#include <string>
#include <string_view>

#include "cli/run/cluster_event.h"

// What the nodes of `rollcall run` leave in the store, as text. Decoding throws invalid_argument.
namespace rollcall::detail {

std::string encode_event(ClusterEvent::Kind kind, const Failure& failure = {});
ClusterEvent decode_event(std::string_view text);

struct NodeRecord {
  int workers = 0;
  std::string settings;  ///< The options that all nodes must agree on.
  std::string owner;     ///< Its host and pid.

  std::string encode() const;
  static NodeRecord decode(std::string_view text);
};

/// The rank in the key of a node's record.
int node_of_record(std::string_view key);

/// A whole number from 0 to `highest`.
int number_in(std::string_view word, int highest);

}  // namespace rollcall::detail
