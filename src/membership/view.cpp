#include "membership/view.h"

#include <algorithm>

#include "base/text.h"

namespace rollcall::detail {

const Loss* View::find_loss(int rank) const {
  const auto found = std::ranges::find(losses, rank, &Loss::rank);
  return found == losses.end() ? nullptr : &*found;
}

int View::rank_of_nonce(std::uint64_t nonce) const {
  for (int rank = roster->size() - 1; rank >= 0; --rank) {
    if (roster->nonce(rank) == nonce && is_alive(rank)) return rank;
  }
  return -1;
}

std::vector<int> View::living_ranks() const {
  std::vector<bool> is_empty(roster->size());
  for (const Loss& loss : losses) is_empty[loss.rank] = true;
  std::vector<int> ranks;
  for (int rank = 0; rank < roster->size(); ++rank) {
    if (roster->has_rank(rank) && !is_empty[rank]) ranks.push_back(rank);
  }
  return ranks;
}

Error View::lost_error(const std::vector<Loss>& named) const {
  constexpr std::size_t kMostNamed = 8;
  const Loss& first = named.front();
  const bool is_self = first.rank == own_rank;
  std::string text =
      concat(is_self ? "this worker, " : "worker ", roster->describe(first.rank), is_self ? "," : "",
             first.has_left ? " has left the job" : " is lost: ", first.reason);
  for (std::size_t i = 1; i < std::min(named.size(), kMostNamed); ++i) {
    text += concat(i == 1 ? "; also lost: " : ", ", roster->describe(named[i].rank));
  }
  if (named.size() > kMostNamed) text += concat(" and ", named.size() - kMostNamed, " more");
  return {ErrorCode::worker_lost, text, (*roster)[first.rank].name};
}

}  // namespace rollcall::detail
