#include "rpc/collectives/members.h"

#include <rollcall/detail/signature.h>

#include <algorithm>

namespace rollcall::detail {
namespace {

template <class Find>
std::vector<int> list_incarnations(const std::vector<int>& ranks, Find find) {
  std::vector<int> incarnations(ranks.size());
  std::ranges::transform(ranks, incarnations.begin(), find);
  return incarnations;
}

// The incarnations are negated, so that they cannot be taken for further ranks.
std::uint64_t hash_members(std::vector<int> words, const std::vector<int>& incarnations) {
  if (std::ranges::any_of(incarnations, [](int incarnation) { return incarnation != 0; })) {
    for (const int incarnation : incarnations) words.push_back(-incarnation);
  }
  return hash_text({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int)});
}

}  // namespace

GroupMembers::GroupMembers(std::vector<int> ascending_ranks, const Roster& roster)
    : ranks(std::move(ascending_ranks)),
      incarnations(list_incarnations(ranks, [&](int rank) { return roster.incarnation(rank); })),
      position(position_of(roster.self().rank)),
      id(hash_members(ranks, incarnations)) {}

GroupMembers::GroupMembers(std::vector<int> ascending_ranks, const GroupMembers& whole)
    : ranks(std::move(ascending_ranks)),
      incarnations(list_incarnations(ranks, [&](int rank) { return whole.incarnation_of(rank); })),
      position(position_of(whole.ranks[whole.position])),
      id(hash_members(ranks, incarnations)) {}

int GroupMembers::position_of(int rank) const {
  const auto found = std::ranges::lower_bound(ranks, rank);
  return found != ranks.end() && *found == rank ? static_cast<int>(found - ranks.begin()) : -1;
}

}  // namespace rollcall::detail
