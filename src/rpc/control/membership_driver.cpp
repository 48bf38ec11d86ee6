#include "rpc/control/membership_driver.h"

namespace rollcall::detail {

MembershipDriver::MembershipDriver(MembershipSettings settings, Dialer& dialer, BlockingEffects& blocking,
                                   Subscriber subscriber)
    : machine_(std::move(settings)),
      dialer_(dialer),
      blocking_(blocking),
      subscriber_(std::move(subscriber)),
      pinger_(
          dialer, [this](const Event& event) { feed(event); }, subscriber_.on_handlers) {}

void MembershipDriver::feed(const Event& event) {
  for (Effect& effect : machine_.step(event, Clock::now())) {
    // The machine has moved on, so the effects after one that runs out of memory must still be carried out.
    try {
      std::visit([this](auto& kind) { carry_out(std::move(kind)); }, effect);
    } catch (const std::exception& error) {
      log_error("could not carry out a step of membership: ", error.what());
    }
  }
}

PingAnswer MembershipDriver::answer(const ProcessId& sender, Ping ping) {
  feed(event::PingReceived{0, sender, std::move(ping)});
  return std::move(last_answer_);
}

kj::Promise<bool> MembershipDriver::check(int rank) {
  auto ended = kj::newPromiseAndFulfiller<bool>();
  checks_[rank].push_back(kj::mv(ended.fulfiller));
  feed(event::CheckRequested{rank});
  return kj::mv(ended.promise);
}

void MembershipDriver::carry_out(const effect::CheckEnded& ended) {
  if (ended.failure) subscriber_.on_unreachable(ended.rank, *ended.failure);
  const auto waiting = checks_.extract(ended.rank);
  if (!waiting) return;
  for (auto& check : waiting.mapped()) check->fulfill(bool{ended.has_answered});
}

// A timer that has been replaced is left to run out, since it may be the one that is firing now.
void MembershipDriver::carry_out(const effect::SetTimer& timer) {
  timers_.add(dialer_.loop.sleep(timeout_until(timer.when)).then([this, number = ++timers_set_] {
    if (number == timers_set_) feed(event::TimerFired{});
  }));
}

void MembershipDriver::carry_out(const effect::EnterGeneration& entered) {
  dialer_.generation = entered.generation;
  dialer_.self = entered.self;
}

void MembershipDriver::carry_out(const effect::PublishView& published) {
  view_ = published.view;
  subscriber_.on_view(view_);
}

void MembershipDriver::carry_out(const effect::RequestEnded& ended) {
  if (view_) subscriber_.on_next_release_key(machine_.next_release_key());
  blocking_.add(ended);
}

void MembershipDriver::taskFailed(kj::Exception&& exception) {
  log_error("membership failed to act on a timer: ", exception.getDescription().cStr());
}

}  // namespace rollcall::detail
