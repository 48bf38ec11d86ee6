#include "rpc/transports/descriptor_keeper.h"

#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "rpc/transports/timings.h"

namespace rollcall::detail {
namespace {

// Dialling leaves this many, so that the worker can still accept its peers' connections.
constexpr int kSpareForDialling = 3;

// The ping connection and the lane.
constexpr int kDescriptorsPerLink = 2;

// With fewer free than this, an estimate is not good enough.
constexpr int kFewFreeDescriptors = 16;

// If the library holds fewer, it has not caused the shortage, and closing its connections would not end it.
constexpr int kManyOwnDescriptors = 24;

bool has_many_descriptors() { return count_own_descriptors() >= kManyOwnDescriptors; }

// The free descriptors that are kept for the application, and for connections that peers open.
int descriptor_reserve() { return count_own_descriptors() / 3; }

// It takes no descriptor, as reading /proc/self/fd would. Returns -1 if it fails.
int count_unused_numbers_below(int limit) {
  std::vector<pollfd> all(limit);
  for (int fd = 0; fd < limit; ++fd) all[fd].fd = fd;
  if (::poll(all.data(), all.size(), 0) < 0) return -1;
  return static_cast<int>(std::ranges::count(all, POLLNVAL, &pollfd::revents));
}

}  // namespace

DescriptorKeeper::DescriptorKeeper(Loop& loop, Duration patience, std::function<void(bool)> close_idle)
    : loop_(loop), patience_(patience), close_idle_(std::move(close_idle)) {}

// The free descriptors. If there are at least `enough`, it may return just that.
int DescriptorKeeper::count_free(int enough) {
  // A new descriptor gets the lowest free number, so the library's highest shows cheaply that there are
  // plenty.
  rlimit limits{};
  if (::getrlimit(RLIMIT_NOFILE, &limits) != 0 ||
      std::cmp_greater(limits.rlim_cur, highest_own_descriptor() + enough)) {
    return enough;
  }
  const auto limit = static_cast<int>(limits.rlim_cur);
  const int not_ours = limit - count_own_descriptors();
  const int estimate = not_ours - foreign_descriptors_;
  if (estimate >= kFewFreeDescriptors && Clock::now() - last_count_ < kDescriptorCountLifetime)
    return estimate;
  const int free = count_unused_numbers_below(limit);
  if (free < 0) return enough;
  foreign_descriptors_ = not_ours - free;
  last_count_ = Clock::now();
  return free;
}

bool DescriptorKeeper::make_room(int spare) {
  if (!has_many_descriptors()) return true;
  const int wanted = descriptor_reserve() + kDescriptorsPerLink * (connecting_ + 1);
  const int free = count_free(wanted);
  const TimePoint now = Clock::now();
  if (free < wanted && now - last_closing_ >= kRoomCheckInterval / 2) {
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
  return loop_.sleep(kRoomCheckInterval).then([this, deadline]() -> kj::Promise<void> {
    if (make_room(kSpareForDialling) || Clock::now() >= deadline) return kj::READY_NOW;
    return await_room_until(deadline);
  });
}

// The free descriptors, less the reserve and those that connecting links are about to take.
int DescriptorKeeper::surplus() {
  const int promised = kDescriptorsPerLink * connecting_;
  if (!has_many_descriptors() && promised < kManyOwnDescriptors) return kDescriptorsPerLink;
  const int needed = descriptor_reserve() + promised;
  return count_free(needed + kDescriptorsPerLink) - needed;
}

kj::Promise<void> DescriptorKeeper::in_turn(std::function<kj::Promise<void>()> connect) {
  auto turn = kj::newPromiseAndFulfiller<void>();
  waiting_.push_back(kj::mv(turn.fulfiller));
  if (waiting_.size() == 1) {
    last_admission_ = Clock::now();
    admit_some();
    if (!waiting_.empty()) admitting_ = keep_admitting().eagerlyEvaluate(nullptr);
  }
  return turn.promise.then(std::move(connect)).attach(kj::defer([this] { --connecting_; }));
}

void DescriptorKeeper::admit_next() {
  waiting_.front()->fulfill();
  waiting_.pop_front();
  ++connecting_;
  last_admission_ = Clock::now();
}

void DescriptorKeeper::admit_some() {
  make_room(kSpareForDialling);
  while (!waiting_.empty() && surplus() >= kDescriptorsPerLink) admit_next();
  if (waiting_.empty()) return;
  // Perhaps no connection will ever be idle. So the reserve is spent too, one link at a time.
  const bool has_reserve = surplus() + descriptor_reserve() >= 2 * kSpareForDialling + kDescriptorsPerLink;
  if (has_reserve || connecting_ == 0 || Clock::now() - last_admission_ >= patience_) admit_next();
}

kj::Promise<void> DescriptorKeeper::keep_admitting() {
  return loop_.sleep(kAdmissionInterval).then([this]() -> kj::Promise<void> {
    admit_some();
    return waiting_.empty() ? kj::READY_NOW : keep_admitting();
  });
}

}  // namespace rollcall::detail
