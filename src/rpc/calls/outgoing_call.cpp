#include "rpc/calls/outgoing_call.h"

#include "base/text.h"
#include "rpc/calls/link.h"
#include "rpc/calls/recycling.h"

namespace rollcall::detail {

std::shared_ptr<OutgoingCall> OutgoingCall::make_stand_in() {
  auto stand_in = make_recycled<OutgoingCall>(link_, FunctionName(name), signature, size, header.deadline);
  stand_in->header = header;
  stand_in->demanded = demanded;
  stand_in->timer = timer;
  stand_in->arguments_escort = std::move(arguments_escort);
  stand_in->result_escort = std::move(result_escort);
  stand_in->claim();
  stand_in->publish();
  return stand_in;
}

void OutgoingCall::abort(ErrorCode code, std::string_view reason) {
  if (fail_if_inherited()) return;
  if (const auto link = link_.lock()) link->abort(*this, code, reason);
}

std::shared_ptr<Pool> OutgoingCall::home() const {
  const auto link = link_.lock();
  return link ? link->pool() : nullptr;
}

void OutgoingCall::help(TimePoint deadline) {
  const auto link = link_.lock();
  if (const auto transport = link ? link->current_transport() : nullptr) transport->attend(*this, deadline);
}

void OutgoingCall::demand() {
  if (const auto link = link_.lock()) link->demand(*this);
}

std::shared_ptr<Pool> OutgoingCall::describe(Awaited& awaited) {
  const auto link = link_.lock();
  if (!link) return nullptr;
  const bool is_held = link->stage_of(*this) == CallInFlight::Stage::held;
  awaited.kind = is_held ? "credit" : "call";
  awaited.text =
      concat("for ", link->describe_worker(), is_held ? " to have room for " : " to answer ", quote(name));
  awaited.peer = link->worker().rank;
  return link->pool();
}

}  // namespace rollcall::detail
