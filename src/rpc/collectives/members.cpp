#include "rpc/collectives/members.h"

#include <rollcall/detail/signature.h>

#include <algorithm>

#include "base/text.h"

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

bool is_living(const View& view, const ProcessId& process) {
  return view.is_alive(process.rank) && view.incarnation(process.rank) == process.incarnation;
}

int position_in(const std::vector<int>& ascending_ranks, int rank) {
  const auto found = std::ranges::lower_bound(ascending_ranks, rank);
  const bool is_found = found != ascending_ranks.end() && *found == rank;
  return is_found ? static_cast<int>(found - ascending_ranks.begin()) : -1;
}

GroupMembers::GroupMembers(std::vector<int> ascending_ranks, std::vector<int> their_incarnations,
                           int own_rank, const GroupId& origin)
    : ranks(std::move(ascending_ranks)),
      incarnations(std::move(their_incarnations)),
      position(position_of(own_rank)),
      id{origin.name, origin.sequence, hash_members(ranks, incarnations)} {}

GroupMembers::GroupMembers(const std::vector<int>& ascending_ranks, const Roster& roster)
    : GroupMembers(ascending_ranks,
                   list_incarnations(ascending_ranks, [&](int rank) { return roster.incarnation(rank); }),
                   roster.self().rank) {}

GroupMembers::GroupMembers(const std::vector<int>& ascending_ranks, const GroupMembers& whole)
    : GroupMembers(ascending_ranks,
                   list_incarnations(ascending_ranks, [&](int rank) { return whole.incarnation_of(rank); }),
                   whole.ranks[whole.position], whole.id) {}

std::optional<Error> GroupMembers::find_loss(const View& view) const {
  for (int i = 0; view.is_elastic && i < size(); ++i) {
    if (view.incarnation(ranks[i]) == incarnations[i]) continue;
    return Error(ErrorCode::worker_lost,
                 concat("worker ", view.roster->describe(ranks[i]),
                        " is lost, and the process that has its place is not in this group"),
                 (*view.roster)[ranks[i]].name);
  }
  std::vector<Loss> losses;
  for (const Loss& loss : view.losses) {
    if (position_of(loss.rank) >= 0) losses.push_back(loss);
  }
  if (losses.empty()) return std::nullopt;
  return view.lost_error(losses);
}

}  // namespace rollcall::detail
