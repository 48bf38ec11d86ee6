#include "rpc/control/watch.h"

#include <algorithm>

#include "base/log.h"

namespace rollcall::detail {
namespace {

constexpr Duration kLongestPingInterval{1};
constexpr Duration kSilenceStep{0.1};
constexpr Duration kRetryPause{0.05};

// One connection may break by chance; a forwarder in front of a dead worker closes every one.
constexpr int kClosedAttemptsThatMeanGone = 4;

}  // namespace

Watch::Watch(const Dialer& dialer, WorkerInfo worker, Duration timeout, Observer& observer)
    : dialer_(dialer),
      worker_(std::move(worker)),
      timeout_(timeout),
      observer_(observer),
      running_(
          kj::evalLater([this] { return take_turn(); }).eagerlyEvaluate([this](kj::Exception&& exception) {
            log_error("the watch on rank ", worker_.rank, " failed: ", exception.getDescription().cStr());
          })) {}

void Watch::ping_now(Duration silence) {
  ping_wanted_ = true;
  reported_silence_ = std::max(reported_silence_, silence - own_silence_);
  if (end_rest_.get() != nullptr) end_rest_->fulfill();
}

kj::Promise<bool> Watch::check(Duration silence) {
  auto asker = kj::newPromiseAndFulfiller<bool>();
  waiting_for_next_ping_.push_back(kj::mv(asker.fulfiller));
  ping_now(silence);
  return kj::mv(asker.promise);
}

wire::Worker::Client Watch::client() {
  if (connection_.get() != nullptr) return connection_->worker();
  return to_kj(Error(ErrorCode::unavailable, "the connection closed"));
}

kj::Promise<void> Watch::take_turn() {
  if (!std::exchange(ping_wanted_, false) && !observer_.is_interested(worker_.rank)) return rest();
  waiting_for_this_ping_ = std::exchange(waiting_for_next_ping_, {});
  return ping_until_answered().exclusiveJoin(count_silence()).then([this](bool answered) {
    reported_silence_ = own_silence_ = {};
    closed_attempts_ = 0;
    tell(waiting_for_this_ping_, answered);
    if (answered) {
      doubted_ = cannot_look_ = false;
    } else {
      // The kernel retries ever more rarely, so only a new connection would notice soon that the way is open.
      connection_ = nullptr;
    }
    return ping_wanted_ ? take_turn() : rest();
  });
}

kj::Promise<void> Watch::rest() {
  auto ended = kj::newPromiseAndFulfiller<void>();
  end_rest_ = kj::mv(ended.fulfiller);
  const Duration interval =
      timeout_ > forever ? std::min(timeout_ / 4, kLongestPingInterval) : kLongestPingInterval;
  auto rested = dialer_.loop.sleep(interval).exclusiveJoin(kj::mv(ended.promise)).then([] { return false; });
  if (connection_.get() != nullptr)
    rested = rested.exclusiveJoin(connection_->when_closed().then([] { return true; }));
  return rested.then([this](bool closed) {
    if (closed) connection_ = nullptr;
    return take_turn();
  });
}

kj::Promise<bool> Watch::ping_until_answered() {
  const bool was_connected = connection_.get() != nullptr;
  kj::Promise<void> connected = kj::READY_NOW;
  if (!was_connected) {
    connected = dialer_.dial(worker_, Purpose::control).then([this](kj::Own<AsyncSocket> socket) {
      connection_ = kj::heap<RpcConnection>(kj::mv(socket));
    });
  }
  return connected
      .then([this] {
        auto ping = connection_->worker().pingRequest();
        observer_.fill_ping(ping);
        return ping.send().then([this](auto&& answer) {
          observer_.on_answer(worker_.rank, answer);
          return true;
        });
      })
      .catch_([this, was_connected](kj::Exception&& failure) { return retry_after(failure, was_connected); });
}

kj::Promise<bool> Watch::retry_after(const kj::Exception& failure, bool was_connected) {
  const int number = error_number(failure);
  const Error error = to_error(failure);
  if (number == EMFILE || number == ENFILE || number == ENOMEM || number == ENOBUFS) {
    if (!std::exchange(cannot_look_, true)) log_error("cannot watch rank ", worker_.rank, ": ", error.what());
    observer_.on_cannot_look(worker_.rank, error);
    tell(waiting_for_next_ping_, false);
    ping_wanted_ = false;
    return false;
  }
  const bool was_closed = number == 0 || number == ECONNRESET || number == EPIPE;
  if (!was_connected && was_closed) ++closed_attempts_;
  const Duration pause = was_connected ? Duration(0) : was_closed ? kRetryPause : 4 * kRetryPause;
  if (number == ECONNREFUSED || error.code() != ErrorCode::unavailable ||
      closed_attempts_ >= kClosedAttemptsThatMeanGone) {
    return give_up(concat("it has died, or left without shutdown() (", error.what(), ')'));
  }
  // The connection goes in a later turn, as its own failure is still being handled in this one.
  return kj::evalLater([this] { connection_ = nullptr; })
      .then([this, pause] { return dialer_.loop.sleep(pause); })
      .then([this] { return ping_until_answered(); });
}

kj::Promise<bool> Watch::count_silence() {
  if (timeout_ <= forever) return kj::NEVER_DONE;
  const Duration step = std::min(kSilenceStep, timeout_ / 10);
  return dialer_.loop.sleep(step).then([this, step, start = Clock::now()] {
    // A longer gap means that this process was not running either, and could not have heard an answer.
    own_silence_ += std::min<Duration>(Clock::now() - start, 2 * step);
    const Duration silence = reported_silence_ + own_silence_;
    if (silence >= timeout_ / 3 && own_silence_ >= std::min(kLongestPingInterval, timeout_) / 4) doubt();
    if (silence >= timeout_ && own_silence_ >= std::min(kLongestPingInterval, timeout_) / 2) {
      return give_up(concat("it has been silent for ", timeout_,
                            ": it is frozen or cut off (ROLLCALL_PEER_TIMEOUT sets this limit)"));
    }
    return count_silence();
  });
}

void Watch::doubt() {
  if (!std::exchange(doubted_, true)) observer_.on_doubt(worker_.rank, reported_silence_ + own_silence_);
}

kj::Promise<bool> Watch::give_up(const std::string& reason) {
  doubt();
  observer_.on_gone(worker_.rank, reason, reported_silence_ + own_silence_);
  tell(waiting_for_next_ping_, false);
  ping_wanted_ = false;
  return false;
}

void Watch::tell(Askers& askers, bool answered) {
  for (auto& asker : std::exchange(askers, {})) asker->fulfill(bool{answered});
}

}  // namespace rollcall::detail
