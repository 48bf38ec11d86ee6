#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "rpc/calls/call.h"
#include "rpc/calls/handlers.h"
#include "rpc/calls/registry.h"
#include "rpc/exec/task_context.h"
#include "rpc/exec/trace_format.h"

namespace rollcall::detail {

class Session;

/// What one of the library's own handlers throws to fail its call with this very code and reason.
struct Refusal : Error {
  using Error::Error;
};

/// One call on the callee, from its arrival until its result is complete. It keeps all that its handler can
/// touch for that long, even if it has been answered sooner or the worker has left.
///
/// The thread that starts the call owns it. If the handler returns a pending future, the call is *deferred*,
/// and the thread that later takes it out of the dispatcher's list owns it next. Apart from that, the one
/// thread that moves it to Phase::answered may send its reply.
class IncomingCall final : public Task, public TaskContext {
 public:
  enum class Phase : std::uint8_t { waiting, running, deferred, answered };

  IncomingCall(std::shared_ptr<Session> session, const CallHeader& header, Payload&& arguments);
  ~IncomingCall() override;

  /// Starts it, or gives it its place among an object's calls.
  void run() noexcept override;

  /// Runs the handler, unless the call has been answered. With `may_wait`, the call is put off while the
  /// session's unsent replies are over their window.
  void start(bool may_wait) noexcept;

  /// Ends a deferred call with the outcome of its future, which is done.
  void finish_deferred();

  /// Lets go of what the handler could touch, now that its future is done.
  void drop_deferred();

  /// Ends the call without a reply, as this worker is leaving. The caller learns that when the connection
  /// closes.
  void end_without_reply();

  /// For a call whose result is a stream, while that result is being encoded. The call then outlasts its
  /// reply and its deadline: all that its handler can touch lives until the last copy of the returned pointer
  /// is dropped.
  std::shared_ptr<IncomingCall> keep_for_stream();
  void note_stream_start() { has_stream_ = true; }
  bool has_stream() const { return has_stream_; }
  void note_stream_failure() { has_stream_failed_ = true; }

  /// Holds the reply back until `condition` is done. For the thread that decodes the arguments.
  void reply_after(Future<void> condition) { reply_conditions_.push_back(std::move(condition)); }

  // For the thread that has moved it to Phase::answered.
  void answer_without_starting(Reply&& failure);
  void answer_before_result();

  // Any thread may use these.
  void cancel() { cancelled_ = true; }
  void give_up_to_leave();  ///< Answers a deferred call as worker_lost, since leave() waits for it no longer.
  bool was_cancelled() const { return cancelled_; }

  /// Whether the caller has cancelled it or gone, or its deadline has passed.
  bool is_unwanted() const { return cancelled_ || (header_.is_late() && !has_stream_); }
  TimePoint deadline() const { return has_stream_ ? kNever : header_.deadline; }
  Reply reply_for_unwanted() const;

  /// Answers this_call().cancelled(): whether it is unwanted, or this worker is leaving. It remembers a yes,
  /// after which the handler's result may be incomplete.
  bool tell_if_cancelled() const;

  const CallHeader& header() const { return header_; }
  Session& session() const { return *session_; }
  bool is_credit_free() const { return registration_ != nullptr && registration_->is_credit_free; }
  bool is_ordered() const { return registration_ != nullptr && registration_->ordered != nullptr; }
  SizeClass size_class() const { return size_class_of(argument_bytes_); }
  std::int64_t credit() const { return static_cast<std::int64_t>(credit_for(argument_bytes_)); }

  /// While it waits, under the session's lock.
  const Payload& arguments() const { return arguments_; }

  /// Once it has started.
  const Handlers::Lease& lease() const { return lease_; }

  /// The open call on whose behalf this thread runs, or null.
  static IncomingCall* current() { return static_cast<IncomingCall*>(TaskContext::current()); }

  std::shared_ptr<IncomingCall> share() { return std::static_pointer_cast<IncomingCall>(shared_from_this()); }

  // The session uses these under its lock.
  TimePoint arrived;                ///< It does not change once the call has started.
  TimePoint started;                ///< As coarse_now() gave it.
  std::uint64_t queued_credit = 0;  ///< What it still takes of the worker's queue.
  Phase phase = Phase::waiting;
  bool has_left_pool_queue = false;

 private:
  std::optional<Reply> check_admission();
  void run_handler();
  void defer();
  void finish(Reply&& reply);
  void finish_when_there_is_room();
  void send(Reply&& reply);
  void end_stream();
  void trace(TraceEvent::Edge edge);
  void release_handler(bool failed, std::uint64_t result_bytes);

  const std::shared_ptr<Session> session_;
  const CallHeader header_;
  const Registration* const registration_;  // Null for a function that is served.
  const std::uint64_t argument_bytes_;
  Payload arguments_;
  Handlers::Lease lease_;
  TimePoint start_;  // Set only if the call is timed, as is timing_.
  Handlers::Timing timing_;
  std::shared_ptr<Handler> deferring_handler_;  // A suspended coroutine refers to its closure.
  std::shared_ptr<DeferredResult> deferred_;
  std::vector<Future<void>> reply_conditions_;
  std::shared_ptr<IncomingCall> kept_for_stream_;  // Until the opening has been answered.
  const bool came_during_leave_;
  bool is_open_in_trace_ = false;
  std::atomic<bool> has_stream_{false};
  std::atomic<bool> has_stream_failed_{false};
  std::atomic<bool> cancelled_{false};
  std::atomic<bool> is_given_up_{false};
  mutable std::atomic<bool> handler_may_have_given_up_{false};
};

}  // namespace rollcall::detail
