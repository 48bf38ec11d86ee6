#include "rpc/job/losses.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "membership/roster.h"

namespace rollcall::detail {

void Losses::add(const Loss& loss) {
  std::stop_source change;
  {
    const std::lock_guard lock(mutex_);
    if (std::ranges::count(losses_, loss.rank, &Loss::rank) != 0) return;
    losses_.push_back(loss);
    change.swap(change_);
  }
  if (on_loss_) on_loss_(loss);
  change.request_stop();
}

std::optional<Loss> Losses::find(int rank) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(losses_, rank, &Loss::rank);
  return found == losses_.end() ? std::nullopt : std::optional(*found);
}

std::vector<Loss> Losses::all() const {
  const std::lock_guard lock(mutex_);
  return losses_;
}

std::stop_token Losses::next_change() const {
  const std::lock_guard lock(mutex_);
  return change_.get_token();
}

Error lost_error(const Roster& roster, const std::vector<Loss>& losses) {
  constexpr std::size_t kMostNamed = 8;
  const Loss& first = losses.front();
  std::string text =
      concat(first.rank == roster.self().rank ? "this worker, " : "worker ", roster.describe(first.rank),
             first.rank == roster.self().rank ? "," : "", " is lost: ", first.reason);
  for (std::size_t i = 1; i < std::min(losses.size(), kMostNamed); ++i) {
    text += concat(i == 1 ? "; also lost: " : ", ", roster.describe(losses[i].rank));
  }
  if (losses.size() > kMostNamed) text += concat(" and ", losses.size() - kMostNamed, " more");
  return {ErrorCode::worker_lost, text, roster[first.rank].name};
}

}  // namespace rollcall::detail
