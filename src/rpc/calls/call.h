#pragma once

#include <rollcall/detail/signature.h>
#include <rollcall/error.h>

#include <array>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string_view>
#include <vector>

#include "base/clock.h"

// What passes between the two ends of a call, whatever carries it.
namespace rollcall::detail {

struct CallHeader {
  bool is_late() const { return deadline != kNever && Clock::now() >= deadline; }

  std::uint64_t id = 0;  // Unique among the calls on one connection.
  std::uint64_t function = 0;
  std::uint64_t signature = 0;
  TimePoint deadline = kNever;
};

/// A result or a failure. A failure's text is the reason, to which the caller adds the worker and the
/// function.
struct Reply {
  static Reply failure(ErrorCode code, std::string_view reason) {
    return {std::make_unique<Error>(code, std::string(reason)), {}};
  }

  /// The failure of a call whose arguments never reached the callee's queue. The caller gets its credit back.
  static Reply refusal(ErrorCode code, std::string_view reason) {
    Reply reply = failure(code, reason);
    reply.took_no_credit = true;
    return reply;
  }

  std::unique_ptr<Error> error;
  Payload payload;
  bool took_no_credit = false;
  bool must_copy = false;  ///< Its arrays may change once they are sent, so even shared ones go as copies.
};

/// Small and large calls have a window and credit each, so that neither kind starves the other.
enum SizeClass : std::uint8_t { kSmallCalls, kLargeCalls };
inline constexpr std::array kSizeClasses{kSmallCalls, kLargeCalls};

inline SizeClass size_class_of(std::uint64_t bytes) {
  return bytes >= Payload::kLarge ? kLargeCalls : kSmallCalls;
}

struct CallLimits {
  std::uint64_t call_bytes = std::uint64_t{16} << 30;
  std::uint64_t window_bytes = std::uint64_t{128} << 20;
  std::uint64_t queued_bytes = std::uint64_t{1} << 30;
};

/// Whether calls to a function bypass the window and credit. The library's own do, because the calls that
/// fill the window may be waiting for them. The constructors and methods of remote objects do not.
inline bool is_credit_free(std::string_view function) {
  return function.starts_with("rollcall.") && !function.starts_with("rollcall.object.");
}

/// How soon a message must be written.
enum class Urgency {
  may_delay,      ///< More is likely to follow, so it may wait a moment to share a write.
  reply_follows,  ///< It may wait for as long as the pool goes on running quick handlers.
  now,            ///< Write it now.
  sender_waits,   ///< Write it now. This thread is about to poll the connection itself.
};

/// The caller's end of one connection to one worker. It answers every call through Link::on_reply(), or else
/// reports Link::on_broken(). Safe for any thread.
class Transport {
 public:
  virtual ~Transport() = default;

  /// "shm", "tcp", "capnp" or "local".
  virtual std::string_view name() const = 0;

  /// Whether the callee paces this transport's calls with Link::add_credit().
  virtual bool needs_credit() const { return true; }

  /// Queues a call. It runs under the link's lock, so it must not block or call the link.
  virtual void send(const CallHeader& header, std::string_view name, const Signature& signature,
                    Payload&& arguments) = 0;

  /// Whether a batch is open, which what has been queued will leave with. `may_delay` then needs no flush().
  virtual bool is_batching() const { return false; }

  /// Starts what has been queued on its way.
  virtual void flush(Urgency /*urgency*/) {}

  /// Tells the callee that a call is no longer wanted. It is still answered.
  virtual void cancel(std::uint64_t id) = 0;

  /// On return, the call's borrowed arguments are no longer in use.
  virtual void withdraw(std::uint64_t /*id*/) {}

  /// Lets a waiting thread read replies itself until `state` is done, if that is possible and soon.
  virtual void poll_until_done(const FutureState& /*state*/, TimePoint /*deadline*/) {}

  /// Whether the callee can use ReplySink::send_early() on it.
  virtual bool carries_early_results() const { return false; }

  /// Says whether the pool must read the replies, because something awaits one and does not poll for it. It
  /// runs under the link's lock.
  virtual void set_polling_requested(bool /*polling_requested*/) {}

  virtual void close() = 0;
};

/// The callee's end. Safe for any thread, also after the connection has closed.
class ReplySink {
 public:
  virtual ~ReplySink() = default;
  virtual void send_reply(std::uint64_t id, Reply&& reply, Urgency urgency) = 0;

  /// send_reply() in two steps, for a small result that others will follow. queue_result() runs under the
  /// session's lock, and returns false if it has done nothing. flush() must follow, unless is_batching().
  virtual bool queue_result(std::uint64_t /*id*/, Payload& /*result*/) { return false; }
  virtual bool is_batching() const { return false; }
  virtual void flush(Urgency /*urgency*/) {}

  /// Sends a small result that the caller is about to ask for, under a key that both know, for
  /// Link::await_early(). It may be dropped on the way. False if this transport has no such thing.
  virtual bool send_early(std::uint64_t /*key*/, Payload&& /*result*/) { return false; }

  /// Drops what has not been sent of a large result, and answers its call as cancelled instead.
  virtual void withdraw_reply(std::uint64_t /*id*/) {}

  /// Whether the unsent replies exceed the window. Once they no longer do, the sink calls
  /// Session::release_held_back(). It runs under the session's lock.
  virtual bool is_full() const { return false; }

  /// Lets the caller send that much more.
  virtual void grant_credit(SizeClass /*size_class*/, std::uint64_t /*bytes*/) {}

  /// Asks the caller to close the connection if it has no call on it.
  virtual void ask_to_close() {}

  /// The session has ended.
  virtual void disconnect() {}
};

/// What a call takes of the caller's window and of the callee's credit. The fixed part bounds how many small
/// ones there can be.
inline std::uint64_t credit_for(std::uint64_t argument_bytes) { return argument_bytes + 2048; }

/// What a caller may send of each size class on a new connection. A call goes whenever any credit is left.
inline constexpr std::int64_t kFirstCredit = 1;

/// How a deadline crosses a wire: as the nanoseconds that are left, with 0 for none.
inline std::uint64_t nanoseconds_until(TimePoint deadline) {
  if (deadline == kNever) return 0;
  const TimePoint now = Clock::now();
  return deadline > now ? static_cast<std::uint64_t>((deadline - now).count()) : 1;
}

inline TimePoint deadline_in_nanoseconds(std::uint64_t left) {
  if (left == 0) return kNever;
  return deadline_after(std::chrono::duration<double, std::nano>(static_cast<double>(left)));
}

/// The reason for a `too_large` failure. `what` is "the arguments" or "the result".
std::string too_large_reason(std::string_view what, std::uint64_t size, std::uint64_t limit);
std::string no_memory_reason(std::string_view what, std::uint64_t size);

/// Makes room for a payload that is about to arrive. Returns the reason if it is over the limit or does not
/// fit.
inline std::optional<std::string> reserve_payload(Payload& payload, std::string_view what, std::uint64_t size,
                                                  std::uint64_t limit) try {
  if (size > limit) return too_large_reason(what, size, limit);
  payload.extend(size);
  return std::nullopt;
} catch (const std::bad_alloc&) {
  return no_memory_reason(what, size);
}

}  // namespace rollcall::detail
