#include "net/connect_race.h"

#include <optional>
#include <vector>

#include "net/timings.h"

namespace rollcall::detail {
namespace {

class ConnectRace {
 public:
  ConnectRace(Loop& loop, std::size_t count, std::function<DialledSocket(std::size_t)> attempt,
              kj::Own<kj::PromiseFulfiller<kj::Own<AsyncSocket>>> outcome)
      : loop_(loop), attempt_(std::move(attempt)), outcome_(kj::mv(outcome)), failures_(count) {
    start(0);
  }

 private:
  void start(std::size_t index) {
    if (index != started_ || index == failures_.size() || !outcome_->isWaiting()) return;
    ++started_;
    keep(catch_errors([&] { return attempt_(index); })
             .then([this](kj::Own<AsyncSocket> socket) { outcome_->fulfill(kj::mv(socket)); },
                   [this, index](kj::Exception&& failure) { note_failure(index, kj::mv(failure)); }));
    keep(loop_.sleep(kConnectHeadStart).then([this, index] { start(index + 1); }));
  }

  void note_failure(std::size_t index, kj::Exception failure) {
    failures_[index].emplace(kj::mv(failure));
    if (++failed_ == failures_.size()) return give_up();
    start(started_);
    // An address that drops packets must not keep a caller from learning that the likeliest one has failed.
    if (index == 0) keep(loop_.sleep(kTimeForOtherAddresses).then([this] { give_up(); }));
  }

  void give_up() {
    std::string text;
    for (const std::optional<kj::Exception>& failure : failures_) {
      if (failure) (text += text.empty() ? "" : "; ") += failure->getDescription().cStr();
    }
    if (const std::optional<kj::Exception>& first = failures_.front()) {
      outcome_->reject({first->getType(), first->getFile(), first->getLine(), kj::heapString(text)});
    }
  }

  void keep(kj::Promise<void> step) { running_.push_back(step.eagerlyEvaluate(nullptr)); }

  Loop& loop_;
  const std::function<DialledSocket(std::size_t)> attempt_;
  kj::Own<kj::PromiseFulfiller<kj::Own<AsyncSocket>>> outcome_;
  std::vector<std::optional<kj::Exception>> failures_;  // By attempt.
  std::size_t started_ = 0;
  std::size_t failed_ = 0;
  std::vector<kj::Promise<void>> running_;
};

}  // namespace

DialledSocket first_to_connect(Loop& loop, std::size_t count,
                               std::function<DialledSocket(std::size_t)> attempt) {
  if (count == 1) return catch_errors([&] { return attempt(0); });
  auto outcome = kj::newPromiseAndFulfiller<kj::Own<AsyncSocket>>();
  return outcome.promise.attach(
      kj::heap<ConnectRace>(loop, count, std::move(attempt), kj::mv(outcome.fulfiller)));
}

}  // namespace rollcall::detail
