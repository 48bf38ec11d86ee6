#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "rpc/calls/call.h"
#include "rpc/calls/handlers.h"

namespace rollcall::detail {

class Session;

/// What one of the library's own handlers throws to fail its call with this very code and reason.
struct Refusal : Error {
  using Error::Error;
};

/// The failure that stands for the exception being handled, which came from running a handler on `arguments`.
Reply reply_for_handler_exception(const Reader& arguments);

/// One call on the callee, from its arrival until its reply. The thread that runs it owns it; if the handler
/// returns a future, whoever takes it out of the dispatcher's deferred calls owns it next.
class IncomingCall final : public Task, public std::enable_shared_from_this<IncomingCall> {
 public:
  IncomingCall(std::shared_ptr<Session> session, const CallHeader& header, Payload&& arguments);

  void run() noexcept override;

  /// Ends a deferred call with the outcome of its future, which is done.
  void finish_deferred();

  /// Ends the call without a reply, as this worker is leaving. The caller learns that when the connection
  /// closes.
  void abandon();

  /// Holds the reply back until `condition` is done. For the thread that decodes the arguments.
  void reply_after(Future<void> condition) { reply_conditions_.push_back(std::move(condition)); }

  // Any thread may use these.
  void cancel() { cancelled_ = true; }
  bool is_cancelled() const {
    return cancelled_ || (header_.deadline != kNever && Clock::now() >= header_.deadline);
  }
  /// The same, when the handler asks.
  bool tell_if_cancelled() const {
    const bool cancelled = is_cancelled();
    if (cancelled) handler_may_have_given_up_ = true;
    return cancelled;
  }

  bool has_started() const { return started_.load(std::memory_order_relaxed); }
  const CallHeader& header() const { return header_; }
  Session& session() const { return *session_; }
  const Handlers::Entry* entry() const { return lease_.entry; }

  /// The open call on whose behalf this thread runs, or null.
  static IncomingCall* current();
  static std::shared_ptr<IncomingCall> share_current();

  /// Makes a call, or none, the current one.
  class Entered {
   public:
    explicit Entered(IncomingCall* call);
    Entered(const Entered&) = delete;
    ~Entered();

   private:
    IncomingCall* previous_;
  };

  TimePoint arrived;  ///< Guarded by the session's lock.

 private:
  std::optional<Reply> check_admission();
  void run_handler();
  void defer();
  void finish(Reply&& reply);
  void release_handler(bool failed, std::uint64_t result_bytes);

  const std::shared_ptr<Session> session_;
  const CallHeader header_;
  Payload arguments_;
  Handlers::Lease lease_;
  TimePoint start_;  // This and the next, only if it is timed.
  Handlers::Timing timing_;
  std::shared_ptr<Handler> deferring_handler_;  // A suspended coroutine refers to its closure.
  std::shared_ptr<DeferredResult> deferred_;
  std::vector<Future<void>> reply_conditions_;
  std::atomic<bool> cancelled_{false};
  mutable std::atomic<bool> handler_may_have_given_up_{false};
  std::atomic<bool> started_{false};
  std::atomic<bool> finished_{false};
};

}  // namespace rollcall::detail
