#include "rpc/calls/outgoing_call.h"

#include "rpc/calls/link.h"
#include "rpc/calls/recycling.h"

namespace rollcall::detail {

std::shared_ptr<OutgoingCall> OutgoingCall::make_placeholder() {
  auto placeholder = make_recycled<OutgoingCall>(link_, FunctionName(name), signature, size, header.deadline);
  placeholder->header = header;
  placeholder->polling_requested = polling_requested;
  placeholder->is_work = is_work;
  placeholder->timer = timer;
  placeholder->argument_references = std::move(argument_references);
  placeholder->result_references = std::move(result_references);
  placeholder->claim();
  placeholder->publish();
  return placeholder;
}

void OutgoingCall::abort(ErrorCode code, std::string_view reason) {
  if (fail_if_inherited()) return;
  if (const auto link = link_.lock()) link->abort(*this, code, reason);
}

std::shared_ptr<Pool> OutgoingCall::home() const {
  const auto link = link_.lock();
  return link ? link->pool() : nullptr;
}

void OutgoingCall::poll_for_result(TimePoint deadline) {
  const auto link = link_.lock();
  if (const auto transport = link ? link->current_transport() : nullptr)
    transport->poll_until_done(*this, deadline);
}

void OutgoingCall::request_polling() {
  if (const auto link = link_.lock()) link->request_polling(*this);
}

std::shared_ptr<Pool> OutgoingCall::describe(Awaited& awaited) {
  const auto link = link_.lock();
  if (!link) return nullptr;
  const bool lacks_credit = link->stage_of(*this) == CallInFlight::Stage::held;
  awaited = link->describe_wait(*this, lacks_credit, awaited.blocks_handler);
  return link->pool();
}

}  // namespace rollcall::detail
