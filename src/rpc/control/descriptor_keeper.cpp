#include "rpc/control/descriptor_keeper.h"

#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/fork.h"

namespace rollcall::detail {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenTries{10};
constexpr int kSpareForDialling = 3;

// With fewer, a shortage is not of the library's making, and waiting would not end it.
constexpr int kDescriptorsWorthKeeping = 24;

bool has_many_descriptors() { return count_own_descriptors() >= kDescriptorsWorthKeeping; }
int descriptors_to_keep_free() { return count_own_descriptors() / 3; }

// Exact if the answer is below `enough`. New descriptors get the lowest free number, so the library's highest
// shows cheaply that there are plenty.
int count_free_descriptors(int enough) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
      std::cmp_greater(limit.rlim_cur, highest_own_descriptor() + enough)) {
    return enough;
  }
  std::vector<pollfd> all(limit.rlim_cur);
  for (std::size_t fd = 0; fd < all.size(); ++fd) all[fd].fd = static_cast<int>(fd);
  if (::poll(all.data(), all.size(), 0) < 0) return enough;
  return static_cast<int>(std::ranges::count(all, POLLNVAL, &pollfd::revents));
}

}  // namespace

DescriptorKeeper::DescriptorKeeper(Loop& loop, Duration patience, std::function<void(bool)> close_idle)
    : loop_(loop), patience_(patience), close_idle_(std::move(close_idle)) {}

bool DescriptorKeeper::make_room(int spare) {
  if (!has_many_descriptors()) return true;
  const int wanted = descriptors_to_keep_free() + 2 * connecting_ + 2;
  const int free = count_free_descriptors(wanted);
  const TimePoint now = Clock::now();
  if (free < wanted && now - last_closing_ >= kTimeBetweenTries / 2) {
    last_closing_ = now;
    close_idle_(free <= kSpareForDialling);
  }
  full_since_ = free > spare ? kNever : std::min(full_since_, now);
  return free > spare || now - full_since_ >= patience_;
}

kj::Promise<void> DescriptorKeeper::await_room() {
  if (make_room(kSpareForDialling)) return kj::READY_NOW;
  return await_room_until(deadline_after(patience_));
}

kj::Promise<void> DescriptorKeeper::await_room_until(TimePoint deadline) {
  return loop_.sleep(kTimeBetweenTries).then([this, deadline]() -> kj::Promise<void> {
    if (make_room(kSpareForDialling) || Clock::now() >= deadline) return kj::READY_NOW;
    return await_room_until(deadline);
  });
}

int DescriptorKeeper::surplus() {
  if (!has_many_descriptors() && connecting_ < kDescriptorsWorthKeeping / 2) return 2;
  const int needed = descriptors_to_keep_free() + 2 * connecting_;
  return count_free_descriptors(needed + 2) - needed;
}

kj::Promise<void> DescriptorKeeper::in_turn(std::function<kj::Promise<void>()> connect) {
  auto turn = kj::newPromiseAndFulfiller<void>();
  waiting_.push_back(kj::mv(turn.fulfiller));
  if (waiting_.size() == 1) {
    last_admission_ = Clock::now();
    if (admit_some()) admitting_ = keep_admitting().eagerlyEvaluate(nullptr);
  }
  return turn.promise.then(std::move(connect)).attach(kj::defer([this] { --connecting_; }));
}

// Returns whether any still wait.
bool DescriptorKeeper::admit_some() {
  make_room(kSpareForDialling);
  const auto admit = [this] {
    waiting_.front()->fulfill();
    waiting_.pop_front();
    ++connecting_;
    last_admission_ = Clock::now();
  };
  while (!waiting_.empty() && surplus() >= 2) admit();
  if (waiting_.empty()) return false;
  // Every connection may be busy for good, so the reserve is spent too, slowly.
  const int reserve_left = surplus() + descriptors_to_keep_free();
  if (reserve_left >= 2 * kSpareForDialling + 2 || connecting_ == 0 ||
      Clock::now() - last_admission_ >= patience_)
    admit();
  return !waiting_.empty();
}

kj::Promise<void> DescriptorKeeper::keep_admitting() {
  return loop_.sleep(2 * kTimeBetweenTries).then([this]() -> kj::Promise<void> {
    return admit_some() ? keep_admitting() : kj::READY_NOW;
  });
}

}  // namespace rollcall::detail
