#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

#include "base/system.h"
#include "store/core/alarm.h"
#include "store/core/silence_meter.h"
#include "store/tcp/protocol.h"

namespace rollcall::detail {

/// A client's connection to a store, for any number of threads. It has no thread of its own: one of the
/// callers at a time, the attendant, sleeps on the socket and hands the others their replies.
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
  Error misfit() const;

 private:
  struct Call {
    std::optional<StoreReply> reply;
    std::condition_variable changed;
  };

  void await(std::unique_lock<std::mutex>& lock, Call& call, TimePoint deadline, const std::stop_token& stop);
  void attend(std::unique_lock<std::mutex>& lock, TimePoint deadline);
  bool receive(std::vector<StoreReply>& replies);
  void send(std::uint64_t id, const StoreRequestView& request);
  std::size_t flush();
  void fail(const Error& error);

  net::Connection connection_;
  const std::string endpoint_;
  StoreAlarm alarm_;

  // For the attendant only.
  StoreReplyReader reader_;
  SilenceMeter silence_;

  std::mutex mutex_;  // Guards the rest, and the calls.
  std::map<std::uint64_t, Call*> calls_;
  const Call* attendant_ = nullptr;
  OutputQueue output_;
  std::uint64_t last_id_ = 0;
  std::optional<StoreFailure> failure_;

  const std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace rollcall::detail
