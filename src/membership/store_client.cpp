#include "membership/store_client.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {
namespace {

using Kind = StoreCall::Kind;
using Status = StoreResult::Status;

// Of one request in a row, with the store reached again each time.
constexpr int kMostFailures = 30;

StoreClient::Strings list_of(std::string only) { return {std::move(only)}; }

}  // namespace

Error as_store_failure(const std::exception& error) {
  const auto* const own = dynamic_cast<const Error*>(&error);
  return own != nullptr ? *own : Error(ErrorCode::unavailable, error.what());
}

void StoreClient::note_unusable(const Error& cause) {
  const bool has_other_cause = outage_ ? !is_unusable_ : failure_.has_value();
  if (!has_other_cause) is_unusable_ = outlasts_outage(cause);
}

void StoreClient::note_usable() {
  if (std::exchange(is_unusable_, false) && !is_reconnecting_) end_outage();
}

void StoreClient::end_outage() {
  if (!std::exchange(outage_, {})) return;
  scheduler_.log(LogLevel::warn, "the store is back");
  failure_.reset();
  job_.lacks_store = false;
}

void StoreClient::reset() {
  known_key_.clear();
  failure_.reset();
  ++connection_;
}

Procedure<> StoreClient::set(std::string key, std::string value) {
  co_await run(Kind::set, list_of(std::move(key)), list_of(std::move(value)));
}

Procedure<bool> StoreClient::arrive(std::string key, std::string value, Condition stop) {
  const auto done =
      co_await run(Kind::arrive, list_of(std::move(key)), list_of(std::move(value)), kNever, std::move(stop));
  co_return done.has_value();
}

Procedure<std::optional<std::string>> StoreClient::get(std::string key, TimePoint deadline, Condition stop) {
  auto values = co_await get_all(list_of(std::move(key)), deadline, std::move(stop));
  if (!values) co_return std::nullopt;
  co_return std::move(values->at(0));
}

Procedure<std::optional<StoreClient::Strings>> StoreClient::get_all(Strings keys, TimePoint deadline,
                                                                    Condition stop) {
  return run(Kind::get, std::move(keys), {}, deadline, std::move(stop));
}

Procedure<bool> StoreClient::wait(Strings keys, TimePoint deadline, Condition stop) {
  const auto done = co_await run(Kind::wait, std::move(keys), Strings(), deadline, std::move(stop));
  co_return done.has_value();
}

Procedure<std::optional<std::string>> StoreClient::peek(std::string key) {
  const bool is_there = co_await has(key);
  if (!is_there) co_return std::nullopt;
  co_return co_await get(std::move(key), scheduler_.after(membership::kPeekTimeout));
}

Procedure<bool> StoreClient::has(std::string key) {
  const auto missing = co_await run(Kind::missing, list_of(std::move(key)));
  co_return missing->empty();
}

Procedure<std::vector<int>> StoreClient::find_missing(const RankKeys& keys) {
  const auto missing = co_await run(Kind::missing, keys.keys());
  co_return keys.ranks_of(*missing);
}

Procedure<std::string> StoreClient::compare_set(std::string key, std::string expected, std::string desired) {
  Strings values{std::move(expected), std::move(desired)};
  auto stored = co_await run(Kind::compare_set, list_of(std::move(key)), std::move(values));
  co_return std::move(stored->at(0));
}

Procedure<> StoreClient::erase(Strings keys) { co_await run(Kind::erase, std::move(keys)); }

Procedure<> StoreClient::try_to_erase(Strings keys) {
  try {
    co_await erase(std::move(keys));
  } catch (const Error& error) {
    scheduler_.log(LogLevel::debug, concat("could not delete spent keys: ", error.what()));
  }
}

Procedure<std::optional<StoreClient::Strings>> StoreClient::try_to_list(std::string prefix) {
  if (failure_) co_return std::nullopt;
  StoreCall call{Kind::list, list_of(std::move(prefix))};
  StoreResult result = co_await try_once(std::move(call), Condition());
  if (result.status == Status::done) co_return std::move(result.strings);
  if (result.error) scheduler_.log(LogLevel::debug, concat("could not list keys: ", result.error->what()));
  co_return std::nullopt;
}

Procedure<std::optional<StoreClient::Strings>> StoreClient::run(Kind kind, Strings keys, Strings values,
                                                                TimePoint deadline, Condition stop) {
  if (keys.empty()) co_return Strings();
  StoreCall call{kind, std::move(keys), std::move(values)};
  const bool serves_request = scheduler_.serves_request();
  const std::optional<Error>& obstacle = serves_request ? failure_ : outage_;
  for (int failures = 0;;) {
    co_await scheduler_.until(
        [&] { return !is_reconnecting_ || obstacle || job_.is_over() || (stop && stop()); });
    if (job_.is_over()) throw Error(ErrorCode::cancelled, "the job is over for this worker");
    if (failure_ && (serves_request || !outage_)) throw Error(*failure_);
    if (is_reconnecting_ && obstacle) throw Error(*obstacle);
    if (stop && stop()) co_return std::nullopt;
    const std::uint64_t connection = connection_;
    call.timeout = scheduler_.time_until(deadline);
    const TimePoint start = scheduler_.now();
    StoreResult result = co_await try_once(call, stop);
    if (result.status == Status::done) co_return std::move(result.strings);
    if (job_.is_over()) continue;
    if (result.status == Status::timed_out && deadline != kNever) co_return std::nullopt;
    if (result.status == Status::timed_out) continue;
    if (result.status == Status::rejected) throw Error(*result.error);

    // A store that is full takes every connection and fails every write. But a long wait may well meet many
    // breaks.
    const Error error = *result.error;
    const bool has_waited =
        (kind == Kind::get || kind == Kind::wait) && scheduler_.now() - start > membership::kStoreDialTime;
    failures = has_waited ? 0 : failures + (result.status == Status::silent ? kMostFailures / 3 : 1);
    if (failures >= kMostFailures && !job_.can_elect()) {
      fail(error);
    } else if (connection == connection_) {
      ++connection_;
      scheduler_.spawn(reconnect(std::move(result)));
    }
    if (failures >= kMostFailures && job_.can_elect()) throw Error(error);
    if (failures > 1) co_await scheduler_.sleep(membership::kRetryPause);
  }
}

Procedure<StoreResult> StoreClient::try_once(StoreCall call, Condition stop) {
  const std::uint64_t id = scheduler_.new_id();
  scheduler_.emit(effect::CallStore{id, std::move(call), scheduler_.serves_request()});
  auto answer = co_await scheduler_.await_answer(id, [&] { return job_.is_over() || (stop && stop()); });
  if (!answer) co_return StoreResult{Status::timed_out};
  co_return std::move(std::get<event::StoreAnswered>(*answer).result);
}

// A store is given up on the same evidence as a worker: refusals that last, or silence for peer_timeout.
Procedure<> StoreClient::reconnect(StoreResult cause) {
  using namespace membership;
  const Duration limit = job_.settings.peer_timeout;
  const std::uint64_t connection = connection_;
  // A store that has been silent already gets one try, as only its connection may have been stuck.
  Duration failing = cause.status == Status::silent ? limit : Duration();
  Duration refusing{};
  Reminder reminder(scheduler_, job_.settings.first_warning);
  is_reconnecting_ = !known_key_.empty();
  while (is_reconnecting_ && !job_.is_over()) {
    const TimePoint start = scheduler_.now();
    const StoreResult result = co_await dial_and_recognise();
    if (result.status == Status::done) {
      scheduler_.log(LogLevel::info, concat("reconnected after this failure: ", cause.error->what()));
      if (!is_unusable_) end_outage();
      is_reconnecting_ = false;
      co_return;
    }
    if (result.status == Status::rejected) {
      cause.error.emplace(ErrorCode::unavailable, concat(cause.error->what(), "; ", result.error->what()));
      break;
    }
    const bool is_refused = result.status == Status::refused;
    const bool is_lost = outage_ || (is_refused && refusing >= kRefusalsThatProveDeath) ||
                         (has_limit(limit) ? failing >= limit : cause.status == Status::silent);
    if (is_lost && !outlasts_outage(*cause.error)) break;
    if (reminder.is_due()) reminder.report(concat("to reconnect: ", cause.error->what()));
    const Duration pause = is_lost ? kLostStorePause : kRetryPause;
    co_await scheduler_.sleep(pause);
    // Whatever goes beyond these bounds is time in which this process did not run.
    const Duration taken = scheduler_.now() - start;
    failing += std::min<Duration>(taken, 2 * kStoreDialTime);
    refusing = is_refused ? refusing + std::min<Duration>(taken, 2 * kRetryPause) : Duration();
  }
  is_reconnecting_ = false;
  if (connection != connection_ || job_.is_over()) co_return;
  failure_ = cause.error;
  outage_.reset();  // This failure is final.
  is_unusable_ = false;
  job_.lacks_store = job_.has_joined();
}

bool StoreClient::outlasts_outage(const Error& cause) {
  if (!job_.can_elect() || known_key_.empty()) return false;
  if (!outage_) {
    scheduler_.log(LogLevel::warn,
                   concat("calls go on, but no worker can join or be declared lost until the store is back: ",
                          cause.what()));
    outage_ = cause;
    outage_start_ = scheduler_.now();
    job_.lacks_store = true;
  }
  if (scheduler_.now() - outage_start_ >= job_.settings.rejoin_timeout) failure_ = cause;
  return true;
}

Procedure<StoreResult> StoreClient::dial_and_recognise() {
  StoreCall dial{.kind = Kind::reconnect, .timeout = membership::kStoreDialTime};
  StoreResult result = co_await try_once(std::move(dial), Condition());
  if (result.status != Status::done || known_key_.empty()) co_return result;
  StoreCall look{Kind::missing, list_of(known_key_)};
  result = co_await try_once(std::move(look), Condition());
  if (result.status != Status::done || result.strings.empty()) co_return result;
  result.status = Status::rejected;
  result.error.emplace(ErrorCode::unavailable, "the store that is there now does not have this job's keys");
  co_return result;
}

}  // namespace rollcall::detail
