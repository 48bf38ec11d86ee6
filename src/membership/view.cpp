#include "membership/view.h"

#include <algorithm>

#include "base/text.h"

namespace rollcall::detail {

const Loss* View::find_loss(int rank) const {
  const auto found = std::ranges::find(losses, rank, &Loss::rank);
  return found == losses.end() ? nullptr : &*found;
}

Error View::lost_error(const std::vector<Loss>& named) const {
  constexpr std::size_t kMostNamed = 8;
  const Loss& first = named.front();
  const bool is_self = first.rank == own_rank;
  std::string text = concat(is_self ? "this worker, " : "worker ", roster->describe(first.rank),
                            is_self ? "," : "", " is lost: ", first.reason);
  for (std::size_t i = 1; i < std::min(named.size(), kMostNamed); ++i) {
    text += concat(i == 1 ? "; also lost: " : ", ", roster->describe(named[i].rank));
  }
  if (named.size() > kMostNamed) text += concat(" and ", named.size() - kMostNamed, " more");
  return {ErrorCode::worker_lost, text, (*roster)[first.rank].name};
}

}  // namespace rollcall::detail
