#pragma once

#include <memory>
#include <optional>
#include <string>

#include "rpc/calls/call.h"
#include "rpc/calls/figures.h"
#include "rpc/calls/pull_function.h"
#include "rpc/calls/references.h"
#include "rpc/exec/pool.h"

namespace rollcall::detail {

class Link;

/// The state behind a call's future. It may outlive the link and the agent.
class OutgoingCall final : public FutureState {
 public:
  OutgoingCall(std::weak_ptr<Link> link, const FunctionName& function, const Signature& types,
               std::size_t argument_bytes, TimePoint deadline)
      : FutureState(true),
        name(function.text),
        signature(types),
        size(argument_bytes),
        header{0, function.hash, types.hash, deadline},
        link_(std::move(link)) {}
  ~OutgoingCall() override { report_if_unobserved(); }

  /// When a call is cancelled or times out after it was sent, its link must go on counting it until the
  /// callee answers. The placeholder is what the link keeps meanwhile, so that this object can go with its
  /// last future. Call it under the link's lock.
  std::shared_ptr<OutgoingCall> make_placeholder();

  void cancel() override { abort(ErrorCode::cancelled, "it was cancelled"); }
  void abort(ErrorCode code, std::string_view reason);

  Payload* encoded() override { return &result; }
  std::shared_ptr<Pool> home() const override;

  SizeClass size_class() const { return size_class_of(size); }
  std::int64_t credit() const { return static_cast<std::int64_t>(credit_for(size)); }

  const std::string name;
  const Signature& signature;
  const std::size_t size;
  const TimePoint made = coarse_now();
  const bool is_credit_free = detail::is_credit_free(name);
  const bool is_from_handler = Pool::current() != nullptr;
  Payload result;

  // The link uses these under its lock, and they are the answering thread's once it has taken the call out.
  CallHeader header;
  CallTimes::Sample sample;
  int traced_incarnation = -1;  // The callee's, if the call is in the trace.
  bool polling_requested = false;
  bool is_work = header.function != kPullFunction.hash;  // Whether it is a unit of the worker's activity.
  std::optional<Timers::Handle> timer;
  std::shared_ptr<PayloadReferences> argument_references;
  std::shared_ptr<PayloadReferences> result_references;
  std::weak_ptr<Transport> borrower;  // Set if the arguments point into the caller's memory.

 private:
  void poll_for_result(TimePoint deadline) override;
  void request_polling() override;
  std::shared_ptr<Pool> describe(Awaited& awaited) override;

  const std::weak_ptr<Link> link_;
};

}  // namespace rollcall::detail
