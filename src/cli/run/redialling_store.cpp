#include "cli/run/redialling_store.h"

#include <algorithm>

#include "base/log.h"
#include "base/retry.h"
#include "cli/common/timings.h"
#include "store/redial.h"

namespace rollcall::detail {

RediallingStore::RediallingStore(std::shared_ptr<Store> store, std::string own_key, std::string own_value,
                                 Duration timeout, std::stop_token stop)
    : Store(store->limits()),
      first_(std::move(store)),
      current_(first_),
      own_key_(std::move(own_key)),
      own_value_(std::move(own_value)),
      redial_timeout_(timeout),
      stop_(std::move(stop)) {}

// If the store cannot be reached again, this throws the error that the request ended with.
template <class Request>
auto RediallingStore::repeat(Request request) {
  for (TimePoint deadline = kNever;;) {
    try {
      return request();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable || was_silent(error)) throw;
      deadline = std::min(deadline, deadline_after(redial_timeout_));
      if (!redial(deadline)) throw;
      log_info("connected to the store again, after: ", error.what());
    }
  }
}

// Returns whether the same store answers again.
bool RediallingStore::redial(TimePoint deadline) {
  Retry retry("a new connection to the store", deadline, stop_, "store");
  for (TimePoint refused_since = kNever; !stop_.stop_requested() && Clock::now() < deadline;) {
    try {
      const TimePoint attempt_deadline = std::min(deadline, deadline_after(kNodeRedialTimeout));
      std::shared_ptr<Store> store = redial_store(current_, timeout_until(attempt_deadline), stop_);
      if (!store->check({own_key_}) || store->get(own_key_) != own_value_) return false;
      current_ = std::move(store);
      return true;
    } catch (const Error& error) {
      const auto* system = dynamic_cast<const SystemError*>(&error);
      const bool was_refused = system != nullptr && system->number() == ECONNREFUSED;
      refused_since = was_refused ? std::min(refused_since, Clock::now()) : kNever;
      if (was_refused && Clock::now() - refused_since >= kNodeRefusalTime) return false;
      retry.back_off(error.what());
    }
  }
  return false;
}

void RediallingStore::do_set(const Keys& keys, const Values& values) {
  repeat([&] { current_->multi_set(keys, values); });
}

Store::Values RediallingStore::do_get(const Keys& keys, Duration timeout, std::stop_token stop) {
  const TimePoint deadline = deadline_after(timeout);
  return repeat([&] { return current_->multi_get(keys, timeout_until(deadline), stop); });
}

Store::Keys RediallingStore::do_missing(const Keys& keys) {
  return repeat([&] { return current_->missing(keys); });
}

std::int64_t RediallingStore::do_add(const std::string& key, std::int64_t delta) {
  return repeat([&] { return current_->add(key, delta); });
}

CompareSetResult RediallingStore::do_compare_set(const std::string& key, const std::string& expected,
                                                 const std::string& desired) {
  int tries = 0;
  CompareSetResult result = repeat([&] {
    ++tries;
    return current_->compare_set(key, expected, desired);
  });
  if (tries > 1 && result.value == desired) result.swapped = true;
  return result;
}

std::int64_t RediallingStore::do_delete(const Keys& keys) {
  return repeat([&] { return current_->delete_keys(keys); });
}

Store::Keys RediallingStore::do_list(const std::string& prefix) {
  return repeat([&] { return current_->list_keys(prefix); });
}

}  // namespace rollcall::detail
