#include "membership/monitor.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"
#include "net/endpoint.h"

namespace rollcall::detail {
namespace {

using namespace membership;

// The oldest ping is kept, since its connection may only be slow. The others are the latest redials.
constexpr std::size_t kMostOpenPings = 4;

// Two refusals with a pause of this process between them must not look like half a second of refusals.
constexpr int kFewestRefusals = 4;

Monitor::Time to_ticks(Duration duration) { return std::chrono::ceil<Monitor::Time>(duration); }

std::string describe_death(const std::string& evidence) {
  return concat("it has died, or left without shutdown() (", evidence, ')');
}

}  // namespace

Monitor::Monitor(PingTarget target, Duration peer_timeout, Time now)
    : target_(std::move(target)),
      timeout_(peer_timeout),
      interval_(to_ticks(ping_interval(peer_timeout))),
      last_ping_(now - interval_),
      next_ping_(now) {}

Monitor::Time Monitor::next_review(Time now) const {
  return waiting_since_ ? std::min(next_ping_, now + std::min<Time>(kSilenceStep, interval_ / 2))
                        : next_ping_;
}

std::uint64_t Monitor::note_ping(std::uint64_t id, Time now) {
  pings_.push_back({id, now});
  last_ping_ = now;
  if (!waiting_since_) waiting_since_ = now;
  // A peer that is only overloaded should not get new connections on top of that, so redialling begins late.
  const Time first_redial = has_timeout() ? to_ticks(timeout_ / 3) : Time(kPatienceWithoutTimeout);
  next_ping_ = std::max(now + interval_, *waiting_since_ + first_redial);
  if (pings_.size() <= kMostOpenPings) return 0;
  const std::uint64_t dropped = pings_[1].id;
  pings_.erase(pings_.begin() + 1);
  return dropped;
}

void Monitor::ping_soon(Time now, Time gap) {
  if (waiting_since_) {
    gap_to_next_ping_ = std::min(gap, gap_to_next_ping_.value_or(gap));
  } else {
    next_ping_ = std::min(next_ping_, std::max(now, last_ping_ + gap));
  }
}

std::optional<Monitor::Time> Monitor::note_answer(std::uint64_t id, Time now) {
  const auto answered = std::ranges::find(pings_, id, &OpenPing::id);
  if (answered == pings_.end()) return std::nullopt;
  const Time sent = answered->sent;
  pings_.clear();
  forget_failures();
  last_answer_ = last_sign_ = now;
  next_ping_ = last_ping_ + std::exchange(gap_to_next_ping_, {}).value_or(interval_);
  return sent;
}

void Monitor::forget_failures() {
  waiting_since_ = reported_since_ = closed_at_ = std::nullopt;
  has_reported_exit_ = false;
  refusals_ = 0;
  last_failure_.reset();
  proof_.clear();
}

void Monitor::note_failure(const event::PingFailed& failure, Time now) {
  std::erase_if(pings_, [&](const OpenPing& ping) { return ping.id == failure.id; });
  last_failure_ = failure.cause;
  failure_text_ = failure.text;
  next_ping_ = std::min(next_ping_, last_ping_ + interval_);
  switch (failure.cause) {
    case PingFailure::closed:
      closed_at_ = now;
      next_ping_ = now;
      break;
    case PingFailure::broken:
      next_ping_ = now;
      break;
    case PingFailure::refused:
    case PingFailure::reset:
      note_refusal(failure, now);
      break;
    case PingFailure::no_route:
      next_ping_ = std::min<Time>(next_ping_, now + 4 * kRetryPause);
      break;
    case PingFailure::replaced:
    case PingFailure::other_token:
      proof_ = describe_death(failure.text);
      break;
    case PingFailure::no_resources:
      if (has_open_ping()) break;
      forget_failures();  // This worker was not listening, so the time since is no silence of the peer's.
      last_failure_ = failure.cause;
      break;
  }
}

void Monitor::note_refusal(const event::PingFailed& failure, Time now) {
  if (refusals_ == 0 || (!has_refused_for_long() && now - last_refusal_ > kLongestGapInRefusals)) {
    refusals_ = 0;
    first_refusal_ = now;
  }
  ++refusals_;
  last_refusal_ = now;
  refusal_text_ = failure.text;
  const bool follows_close = closed_at_ && now - *closed_at_ <= kCloseToRefusal;
  if (failure.cause == PingFailure::refused && (follows_close || has_reported_exit_)) {
    proof_ = describe_death(failure.text);
  }
  // A process that is exiting may close its port a moment after its connections.
  const Time pause = follows_close && refusals_ == 1 ? Time(kRetryPause) / 10 : Time(kRetryPause);
  if (!is_proven_gone() && !has_refused_for_long()) next_ping_ = now + pause;
}

void Monitor::note_suspicion(const Suspicion& suspicion, Time now) {
  const Time since = now - to_ticks(suspicion.silence);
  reported_since_ = std::min(since, reported_since_.value_or(since));
  if (suspicion.has_exited && !std::exchange(has_reported_exit_, true) && refusals_ > 0) next_ping_ = now;
  ping_soon(now, kRetryPause);
}

void Monitor::note_sign_of_life(Time time, Duration age) {
  const Time when = time - to_ticks(age);
  last_sign_ = std::max(when, last_sign_.value_or(when));
}

Duration Monitor::silence(Time now) const {
  if (!waiting_since_) return {};
  const Time since = std::min(*waiting_since_, reported_since_.value_or(now));
  return now - std::max(since, last_answer_.value_or(since));
}

bool Monitor::has_refused_for_long() const {
  return refusals_ >= kFewestRefusals && last_refusal_ - first_refusal_ >= kRefusalsThatProveDeath;
}

bool Monitor::is_silent(Time now, std::optional<Time> sign_of_life) const {
  if (!has_timeout() || silence(now) < timeout_) return false;
  if (sign_of_life && now - *sign_of_life < timeout_) return false;
  // Whatever others have reported, this worker looks for itself for a while.
  return now - *waiting_since_ >= std::min<Duration>(kLongestPingInterval, timeout_) / 2;
}

bool Monitor::is_in_doubt(Time now) const {
  if (!is_suspect(now)) return false;
  if (is_gone(now) || last_sign_ <= waiting_since_) return true;
  return now - last_sign_.value_or(Time()) >= (is_refusing() ? Duration(interval_ * 3 / 2) : timeout_ / 3);
}

bool Monitor::is_gone(Time now) const {
  if (is_proven_gone() || is_silent(now, last_sign_)) return true;
  if (!has_refused_for_long()) return false;
  // A sign of life that came with the first refusal may have been on its way when the peer died. One that
  // came soon afterwards is in doubt, and must be followed by another. A late one shows that a firewall is
  // refusing.
  if (!last_sign_ || *last_sign_ <= first_refusal_ + kRetryPause) return true;
  const bool is_late_sign = *last_sign_ > first_refusal_ + kRefusalsThatProveDeath;
  if (is_late_sign && has_timeout()) return false;
  return now - *last_sign_ >= (is_late_sign ? kPatienceWithoutTimeout : kTimeToConfirmSignOfLife);
}

std::string Monitor::describe_failure() const {
  if (is_proven_gone()) return proof_;
  if (has_refused_for_long()) return describe_death(refusal_text_);
  return concat(
      "it has been silent for ", timeout_,
      ": it is frozen or cut off (ROLLCALL_PEER_TIMEOUT sets this limit; to hold a worker in a debugger, "
      "start the job with ROLLCALL_PEER_TIMEOUT=0)");
}

std::string Monitor::describe_unreached() const {
  const std::string& others = target_.other_ips;
  return concat(
      "it was never reached at ", Endpoint{target_.worker.ip, target_.worker.port}.to_string(),
      others.empty() ? "" : " or at ", others, " (",
      last_failure_ ? failure_text_ : concat("no answer in ", timeout_),
      "). If it is running, give it ports that the firewall admits with ROLLCALL_WORKER_ENDPOINT, an "
      "interface with ROLLCALL_INTERFACE, or its address outside a NAT with ROLLCALL_ADVERTISE");
}

}  // namespace rollcall::detail
