#include "store/tcp/channel.h"

#include <poll.h>

#include <array>

#include "base/text.h"
#include "store/core/dialer.h"

namespace rollcall::detail {

StoreChannel::StoreChannel(net::Connection connection, std::string endpoint, Duration silence_timeout,
                           const std::stop_token& stop)
    : connection_(std::move(connection)),
      endpoint_(std::move(endpoint)),
      silence_(silence_timeout),
      on_stop_(stop, [this, process = ProcessTag()] {
        if (process.is_inherited()) return;
        const MutexLock lock(mutex_);
        fail(store_stopped(endpoint_));
      }) {
  connection_.set_timeouts(store_client_timeouts(silence_timeout));
}

StoreReply StoreChannel::call(const StoreRequestView& request, Duration timeout,
                              const std::stop_token& stop) {
  const TimePoint deadline = deadline_after(timeout);
  Call call;
  const std::stop_callback on_stop(stop, [&] {
    const MutexLock lock(mutex_);
    if (reading_call_ == &call) poll_.interrupt();
    call.changed.notify_one();
  });

  MutexLock lock(mutex_);
  if (failure_) failure_->raise();
  const std::uint64_t id = ++last_id_;
  send(id, request);
  const auto leave = [&](Call*) {
    mutex_.assume_held();  // `registered` is destroyed before `lock`.
    calls_.erase(id);
    if (reading_call_ == &call) reading_call_ = nullptr;  // It ran out of memory while it was the reader.
    if (reading_call_ == nullptr && !calls_.empty()) calls_.begin()->second->changed.notify_one();
  };
  const std::unique_ptr<Call, decltype(leave)> registered(&call, leave);
  calls_.emplace(id, &call);

  await(lock, call, deadline, stop);
  if (!call.reply && !failure_) {
    send(id, {StoreOperation::cancel});
    await(lock, call, Clock::now() + kStoreGracePeriod, stop);
  }
  if (call.reply && call.reply->outcome <= StoreOutcome::unchanged) return std::move(*call.reply);
  if (call.reply && call.reply->outcome == StoreOutcome::failed) call.reply->throw_error();
  if (call.reply) throw wait_timed_out(timeout, keys_at(*call.reply, request.keys));
  if (failure_) failure_->raise();
  const Keys keys(request.keys.begin(), request.keys.end());
  if (stop.stop_requested()) throw wait_cancelled(keys);
  throw wait_timed_out(timeout, keys, concat("the store at ", endpoint_, " is slow to answer"));
}

Keys StoreChannel::keys_at(const StoreReply& reply, std::span<const std::string> keys) const {
  Keys chosen;
  for (const std::uint64_t position : reply.numbers) {
    if (position >= keys.size()) throw unexpected_reply();
    chosen.push_back(keys[position]);
  }
  return chosen;
}

Error StoreChannel::unexpected_reply() const {
  return {ErrorCode::unavailable, concat("the store at ", endpoint_, " sent a reply that fits no request")};
}

void StoreChannel::await(MutexLock& lock, Call& call, TimePoint deadline, const std::stop_token& stop) {
  while (!call.reply && !failure_ && !stop.stop_requested() && Clock::now() < deadline) {
    const TimePoint until = std::min(deadline, connection_.watchdog()->check_if_due());
    if (reading_call_ != nullptr) {
      call.changed.wait_until(lock, waitable(until));
    } else {
      reading_call_ = &call;
      read_once(lock, until);
      reading_call_ = nullptr;
    }
  }
}

// Sleeps on the socket once, without the lock. Then it delivers replies, sends what is queued, and pings or
// gives up on a silent server.
// It takes the plain lock type, because the lock analysis cannot follow a MutexLock that is passed on.
void StoreChannel::read_once(std::unique_lock<std::mutex>& lock, TimePoint deadline) {
  const short events = output_.empty() ? POLLIN : POLLIN | POLLOUT;
  std::vector<StoreReply> replies;
  std::optional<std::string> problem;
  lock.unlock();
  try {
    const TimePoint wake = silence_.start_sleep(deadline);
    const bool ready = connection_.holds_input() || poll_.sleep(connection_.fd(), events, wake);
    silence_.end_sleep();
    if (ready && receive(replies)) silence_.heard();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  lock.lock();

  for (StoreReply& reply : replies) {
    const auto found = calls_.find(reply.id);
    if (found == calls_.end()) continue;  // A ping, or a call that has given up.
    found->second->reply = std::move(reply);
    found->second->changed.notify_one();
  }
  if (problem) return fail(store_lost(endpoint_, *problem));
  // A ping cannot overtake a long request, so the server also counts as alive while it is reading one.
  if (flush() > 0) silence_.heard();
  if (silence_.has_expired()) return fail(store_silent(endpoint_, silence_.limit()));
  if (silence_.take_ping()) send(++last_id_, {StoreOperation::ping});
}

bool StoreChannel::receive(std::vector<StoreReply>& replies) {
  std::array<char, 32 << 10> buffer;
  const std::size_t got = connection_.receive(buffer.data(), buffer.size());
  for (std::string_view input(buffer.data(), got); !input.empty();) {
    if (std::optional<StoreReply> reply = parser_.read(input)) replies.push_back(std::move(*reply));
  }
  return got > 0;
}

void StoreChannel::send(std::uint64_t id, const StoreRequestView& request) {
  const bool was_empty = output_.empty();
  write_request(output_, id, request);
  if (!was_empty) return;
  flush();
  if (!output_.empty() && reading_call_ != nullptr)
    poll_.interrupt();  // The reader must now also wait for room to write.
}

std::size_t StoreChannel::flush() {
  try {
    return output_.send_to(connection_);
  } catch (const SystemError&) {
    // Replies that came before the break must still be delivered, so the next read reports the failure.
    output_ = {};
    connection_.shut_down();
    return 0;
  }
}

// Shutting the socket down wakes the reader.
void StoreChannel::fail(const Error& error) {
  if (failure_) return;
  failure_.emplace(error);
  output_ = {};
  connection_.shut_down();
  for (const auto& [id, call] : calls_) call->changed.notify_one();
}

}  // namespace rollcall::detail
