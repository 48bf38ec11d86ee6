#include "rpc/control/store_runner.h"

#include "base/system.h"
#include "store/redial.h"

namespace rollcall::detail {
namespace {

StoreResult::Status classify(const StoreCall& call, const Error& error, bool was_stopped) {
  using Status = StoreResult::Status;
  if (call.kind == StoreCall::Kind::reconnect) {
    const auto* const system = dynamic_cast<const SystemError*>(&error);
    if (system != nullptr && system->number() == ECONNREFUSED) return Status::refused;
    const bool may_pass = error.code() == ErrorCode::unavailable || error.code() == ErrorCode::timeout ||
                          error.code() == ErrorCode::overloaded;
    return may_pass ? Status::broken : Status::rejected;
  }
  const bool is_wait = call.kind == StoreCall::Kind::get || call.kind == StoreCall::Kind::wait;
  if (error.code() == ErrorCode::timeout && is_wait) return Status::timed_out;
  if (error.code() == ErrorCode::cancelled && was_stopped) return Status::timed_out;
  if (error.code() != ErrorCode::unavailable) return Status::rejected;
  return was_silent(error) ? Status::silent : Status::broken;
}

}  // namespace

StoreRunner::StoreRunner(std::shared_ptr<Store> store, std::stop_token lifetime, StoreDial dial_master)
    : original_(std::move(store)),
      dial_master_(std::move(dial_master)),
      lifetime_(std::move(lifetime)),
      current_(original_) {}

std::shared_ptr<Store> StoreRunner::reconnect(Duration timeout) const {
  try {
    return redial_store(original_, timeout, lifetime_);
  } catch (const Error& error) {
    // A proxy that is overloaded is itself redialling.
    if (!dial_master_ || (error.code() != ErrorCode::unavailable && error.code() != ErrorCode::timeout))
      throw;
  }
  // The proxy has gone, is frozen or has given up. None of that says how the store is now.
  return dial_master_(timeout, lifetime_);
}

StoreResult StoreRunner::run(const StoreCall& call, const std::stop_token& stop) try {
  return {.strings = dispatch(call, stop)};
} catch (const Error& error) {
  return {.status = classify(call, error, stop.stop_requested()), .error = error};
} catch (const std::exception& error) {
  return {.status = StoreResult::Status::rejected,
          .error = Error(ErrorCode::unavailable, concat("the store failed: ", error.what()))};
}

Store::Values StoreRunner::dispatch(const StoreCall& call, const std::stop_token& stop) {
  MutexLock lock(mutex_);
  std::shared_ptr<Store> store = current_;
  lock.unlock();
  const auto& [kind, keys, values, timeout] = call;
  switch (kind) {
    case StoreCall::Kind::set:
      store->multi_set(keys, values);
      break;
    case StoreCall::Kind::arrive:
      store->arrive(keys[0], values[0], stop);
      break;
    case StoreCall::Kind::get:
      return store->multi_get(keys, timeout, stop);
    case StoreCall::Kind::wait:
      store->wait(keys, timeout, stop);
      break;
    case StoreCall::Kind::missing:
      return store->missing(keys);
    case StoreCall::Kind::compare_set:
      return {store->compare_set(keys[0], values[0], values[1]).value};
    case StoreCall::Kind::erase:
      store->delete_keys(keys);
      break;
    case StoreCall::Kind::list:
      return store->list_keys(keys[0]);
    case StoreCall::Kind::reconnect:
      store = reconnect(timeout);
      lock.lock();
      current_.swap(store);
      break;
  }
  return {};
}

}  // namespace rollcall::detail
