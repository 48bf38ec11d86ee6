#pragma once

#include <condition_variable>
#include <functional>
#include <map>

#include "base/mutex.h"
#include "base/system.h"
#include "store/core/interruptible_poll.h"
#include "store/core/silence_meter.h"
#include "store/tcp/protocol.h"

namespace rollcall::detail {

/// A client's connection to a store, for any number of threads. It has no thread of its own: one of the
/// calling threads at a time, the reader, sleeps on the socket and hands the others their replies.
class StoreChannel {
 public:
  /// A request on the stop token fails pending and later calls as `cancelled`.
  StoreChannel(net::Connection connection, std::string endpoint, Duration silence_timeout,
               const std::stop_token& stop);

  /// Sends a request and waits for its reply, which is `done` or `unchanged`; anything else is thrown. The
  /// timeout and the stop token are for a get or a wait.
  StoreReply call(const StoreRequestView& request, Duration timeout = forever,
                  const std::stop_token& stop = {});

  /// The keys at the positions that a reply lists.
  Keys keys_at(const StoreReply& reply, std::span<const std::string> keys) const;

  /// The error for a reply that does not fit its request.
  Error unexpected_reply() const;

 private:
  // The channel's lock guards these too.
  struct Call {
    std::optional<StoreReply> reply;
    std::condition_variable changed;
  };

  void await(MutexLock& lock, Call& call, TimePoint deadline, const std::stop_token& stop)
      ROLLCALL_REQUIRES(mutex_);
  void read_once(std::unique_lock<std::mutex>& lock, TimePoint deadline) ROLLCALL_REQUIRES(mutex_);
  bool receive(std::vector<StoreReply>& replies);
  void send(std::uint64_t id, const StoreRequestView& request) ROLLCALL_REQUIRES(mutex_);
  std::size_t flush() ROLLCALL_REQUIRES(mutex_);
  void fail(const Error& error) ROLLCALL_REQUIRES(mutex_);

  net::Connection connection_;
  const std::string endpoint_;
  InterruptiblePoll poll_;

  // Only the thread that is the reader uses these, without the lock.
  StoreReplyReader parser_;
  SilenceMeter silence_;

  Mutex mutex_;
  std::map<std::uint64_t, Call*> calls_ ROLLCALL_GUARDED_BY(mutex_);
  const Call* reading_call_ ROLLCALL_GUARDED_BY(mutex_) = nullptr;
  OutputQueue output_ ROLLCALL_GUARDED_BY(mutex_);
  std::uint64_t last_id_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  std::optional<StoreFailure> failure_ ROLLCALL_GUARDED_BY(mutex_);

  const std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace rollcall::detail
