#include "rpc/exec/poller.h"

#include <sys/epoll.h>

#include <array>
#include <span>

#include "rpc/exec/spin.h"
#include "rpc/exec/timings.h"

namespace rollcall::detail {
namespace {

int control_epoll(int epoll, int operation, int fd, std::uint32_t events, Source* source) {
  epoll_event event{events, {source}};
  return ::epoll_ctl(epoll, operation, fd, &event);
}

}  // namespace

Poller::Poller(Timers& timers, SpinPolicy spin)
    : spin_(spin),
      epoll_(checked_fd(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance")),
      flush_alarm_(timers,
                   [this] {
                     {
                       const MutexLock lock(mutex_);
                       flush_alarm_.clear();
                     }
                     flush_delayed_now();
                   }),
      reclaim_alarm_(timers, [this] { reclaim_borrowed(); }) {
  if (control_epoll(epoll_.get(), EPOLL_CTL_ADD, doorbell_.fd(), EPOLLIN, nullptr) != 0) {
    throw SystemError("cannot watch an eventfd");
  }
}

void Poller::add(const std::shared_ptr<Source>& source) {
  if (control_epoll(epoll_.get(), EPOLL_CTL_ADD, source->descriptor(), EPOLLONESHOT, source.get()) != 0) {
    throw SystemError("cannot watch a connection");
  }
  {
    const MutexLock lock(mutex_);
    sources_.emplace(source.get(), source);
    source_count_ = sources_.size();
  }
  give_to_pool(*source);
}

void Poller::remove(Source& source) {
  // So that it is not destroyed under the lock.
  const std::shared_ptr<Source> kept = source.shared_from_this();
  source.with_pool_ = false;
  control_epoll(epoll_.get(), EPOLL_CTL_DEL, source.descriptor(), 0, nullptr);
  const MutexLock lock(mutex_);
  sources_.erase(&source);
  source_count_ = sources_.size();
}

void Poller::interrupt() {
  if (!interrupted_.load(std::memory_order_relaxed)) interrupted_ = true;
  wake();
}

void Poller::wake() {
  if (asleep_ && asleep_.exchange(false)) doorbell_.ring();
}

void Poller::request_polling(Source& source) {
  if (source.borrowers_ == 0) give_to_pool(source);
}

void Poller::give_to_pool(Source& source) {
  source.with_pool_ = true;
  if (source.kicked_.exchange(true)) return;
  {
    const MutexLock lock(mutex_);
    kicked_.push_back(&source);
    any_kicked_ = true;
  }
  wake();
}

void Poller::take_from_pool(Source& source) {
  if (!source.with_pool_ || !source.with_pool_.exchange(false)) return;
  const MutexLock lock(mutex_);
  if (std::exchange(source.borrowed_, true)) return;
  if (borrowed_.empty()) reclaim_alarm_.set(Clock::now() + 2 * kReclaimInterval);
  borrowed_.push_back(source.weak_from_this());
}

void Poller::reclaim_borrowed() {
  std::vector<std::shared_ptr<Source>> looked_at;  // Released after the lock.
  std::vector<Source*> unused;
  const TimePoint now = Clock::now();
  {
    const MutexLock lock(mutex_);
    std::erase_if(borrowed_, [&](const std::weak_ptr<Source>& entry) {
      Source* const source = looked_at.emplace_back(entry.lock()).get();
      if (source == nullptr) return true;
      if (now - source->last_borrowed_.load() < kReclaimInterval || source->borrowers_ > 0) return false;
      source->borrowed_ = false;
      unused.push_back(source);
      return true;
    });
    if (borrowed_.empty()) {
      reclaim_alarm_.clear();
    } else {
      reclaim_alarm_.set(now + 2 * kReclaimInterval);
    }
  }
  for (Source* const source : unused) give_to_pool(*source);
}

Poller::Borrowed::Borrowed(Poller& poller, Source& source, TimePoint now) : poller_(poller), source_(source) {
  ++source_.borrowers_;
  source_.last_borrowed_.store(now, std::memory_order_relaxed);
  poller_.take_from_pool(source_);
  // If the alarm is nearly due, this thread does its work, which is cheaper than waking the timer thread.
  const Alarm& alarm = poller_.reclaim_alarm_;
  if (alarm.is_set() && !alarm.is_set_beyond(now + kReclaimInterval / 2)) poller_.reclaim_borrowed();
}

Poller::Borrowed::~Borrowed() {
  if (--source_.borrowers_ == 0 && source_.is_urgent()) poller_.give_to_pool(source_);
}

void Poller::delay_flush(Source& source, bool timed) {
  if (source.delayed_ || source.delayed_.exchange(true)) return;
  const MutexLock lock(mutex_);
  const TimePoint now = Clock::now();
  if (delayed_.empty()) delayed_since_.store(now, std::memory_order_relaxed);
  if (timed) {
    const bool may_put_off = delayed_.empty() && !flush_alarm_.is_set_beyond(now + kShortestFlushDelay);
    if (may_put_off || !flush_alarm_.is_set()) flush_alarm_.set(now + kLongestFlushDelay);
  }
  delayed_.push_back(source.weak_from_this());
  any_delayed_ = true;
}

void Poller::flush_delayed_now() {
  std::vector<std::weak_ptr<Source>> delayed;
  {
    const MutexLock lock(mutex_);
    delayed.swap(delayed_);
    any_delayed_ = false;
  }
  for (const std::weak_ptr<Source>& entry : delayed) {
    if (const std::shared_ptr<Source> source = entry.lock()) {
      source->delayed_ = false;
      source->flush_delayed();
    }
  }
}

TimePoint Poller::run() {
  TimePoint idle_since{};
  TimePoint waiting_since{};  // Unlike idle_since, it stays when the thread wakes for nothing.
  for (bool moved = true;;) {
    const TimePoint now = Clock::now();
    if (moved) idle_since = now;
    if (waiting_since == TimePoint()) waiting_since = now;
    if (any_kicked_.load(std::memory_order_relaxed)) take_kicks(now);
    if (now - last_collected_ > kEpollInterval) {
      last_collected_ = now;
      if (hot_.size() < source_count_.load(std::memory_order_relaxed)) collect_events(0);
      cool_down(now - std::max<Clock::duration>(spin_.longest, kSpinTime));
    }
    moved = false;
    for (Hot& hot : hot_) {
      if (hot.source->with_pool_.load(std::memory_order_relaxed) && hot.source->poll()) {
        hot.last_moved = now;
        moved = true;
      }
    }
    if (moved) note_wait(now - std::exchange(waiting_since, TimePoint()));
    if (interrupted_) return now;
    if (moved) offer_core(Clock::now());
    if (moved || (!hot_.empty() && spin_once(spin_, now, idle_since))) continue;
    cool_down(kNever);
    if (!hot_.empty()) {
      std::this_thread::yield();  // Another thread is in the middle of reading one.
      continue;
    }
    asleep_ = true;
    if (!interrupted_ && !any_kicked_) collect_events(-1);
    asleep_ = false;
    moved = true;
  }
}

void Poller::make_hot(std::shared_ptr<Source> source, TimePoint now) {
  if (source->with_pool_ && !std::exchange(source->hot_, true)) hot_.push_back({std::move(source), now});
}

void Poller::take_kicks(TimePoint now) {
  const MutexLock lock(mutex_);
  for (const Source* const kicked : kicked_) {
    const auto found = sources_.find(kicked);
    if (found == sources_.end()) continue;
    found->second->kicked_ = false;
    make_hot(found->second, now);
  }
  kicked_.clear();
  any_kicked_ = false;
}

void Poller::collect_events(int timeout) {
  std::array<epoll_event, 64> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
  if (count <= 0) return;
  const TimePoint now = last_collected_ = Clock::now();
  const MutexLock lock(mutex_);
  for (const epoll_event& event : std::span(events).first(count)) {
    if (event.data.ptr == nullptr) doorbell_.clear();
    const auto found = sources_.find(static_cast<const Source*>(event.data.ptr));
    if (found != sources_.end()) make_hot(found->second, now);
  }
}

void Poller::cool_down(TimePoint quiet_since) {
  std::erase_if(hot_, [&](const Hot& hot) {
    Source& source = *hot.source;
    if (source.with_pool_) {
      if (hot.last_moved > quiet_since) return false;
      const short events = source.prepare_to_sleep();
      if (events == 0) {
        // It has work to do, and stays hot. But one that was removed, and then given back by
        // request_polling(), would report the end of its stream for ever.
        const MutexLock lock(mutex_);
        if (sources_.contains(&source)) return false;
      }
      // The poll() and epoll flags have the same values on Linux.
      control_epoll(epoll_.get(), EPOLL_CTL_MOD, source.descriptor(), events | EPOLLONESHOT, &source);
    }
    source.hot_ = false;
    return true;
  });
}

}  // namespace rollcall::detail
