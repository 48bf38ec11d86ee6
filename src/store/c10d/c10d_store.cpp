#include <rollcall/store.h>

#include <algorithm>
#include <array>

#include "base/fork.h"
#include "base/mutex.h"
#include "base/text.h"
#include "store/c10d/connection.h"
#include "store/core/idle_pool.h"
#include "store/core/redialer.h"

namespace rollcall {
namespace {

using detail::C10dConnection;
using detail::C10dOperation;
using StringSpan = std::span<const std::string>;

StoreLimits within_c10d(const StoreLimits& limits) {
  return {std::min<std::size_t>(limits.key_bytes, 8191), std::min<std::size_t>(limits.value_bytes, 8 << 20)};
}

// PyTorch's clients put a slash before every key.
Store::Keys c10d_keys(StringSpan keys) {
  Store::Keys wire_keys;
  for (const std::string& key : keys) wire_keys.push_back('/' + key);
  return wire_keys;
}

// Calls `action(first, count)` for runs of keys that make a short request. PyTorch's server starts over on a
// request after each read of 64 KiB, and for a multi_get it copies all the values again each time.
template <class Action>
void for_c10d_batches(const Store::Keys& keys, Action action) {
  constexpr std::size_t kBatchBytes = 32 << 10;
  for (std::size_t first = 0, last = 0; first < keys.size(); first = last) {
    for (std::size_t bytes = 0; last < keys.size() && bytes < kBatchBytes; ++last)
      bytes += sizeof(std::uint64_t) + keys[last].size();
    action(first, last - first);
  }
}

}  // namespace

struct C10dStore::State {
  explicit State(C10dStoreOptions given, const std::optional<detail::Address>& redial = {})
      : options(std::move(given)) {
    auto connection = std::make_unique<C10dConnection>(options, redial);
    address = connection->address();
    local_ip = connection->local_ip();
    pool.put(std::move(connection));
  }

  // A connection for one call. It goes back to the pool only if the call has left it in order.
  struct PooledConnection {
    C10dConnection* operator->() const { return connection.get(); }

    ~PooledConnection() {
      if (std::uncaught_exceptions() == exceptions && connection->is_idle())
        state.pool.put(std::move(connection));
    }

    State& state;
    std::unique_ptr<C10dConnection> connection;
    const int exceptions = std::uncaught_exceptions();
  };

  PooledConnection borrow() {
    if (options.stop.stop_requested()) throw detail::store_stopped(options.endpoint);
    if (const detail::MutexLock lock(mutex); failure) failure->raise();
    if (auto connection = pool.take()) return {*this, std::move(connection)};
    C10dStoreOptions once = options;
    once.connect_timeout = detail::kC10dExtraConnectTimeout;
    try {
      return {*this, std::make_unique<C10dConnection>(once)};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::timeout) throw;
      throw detail::store_lost(options.endpoint, error.what());
    }
  }

  // Runs `exchange` on a connection. A loss is final: a new server on the port would not have the keys.
  template <class Exchange>
  auto with_connection(const Exchange& exchange) {
    try {
      const PooledConnection loan = borrow();
      return exchange(*loan.connection);
    } catch (const detail::SystemError&) {
      throw;  // This process is out of descriptors, which may pass.
    } catch (const Error& error) {
      const detail::MutexLock lock(mutex);
      if (error.code() == ErrorCode::unavailable && !failure) failure.emplace(error);
      throw;
    }
  }

  // Asks for a value without blocking. A compare-and-set with an expected value that nobody has changes
  // nothing, and echoes that value if the key is absent, which a get could not tell from an empty one.
  void request_peek(C10dConnection& connection, StringSpan key) const {
    connection.request(C10dOperation::compare_set, key, std::array{absent, absent});
  }

  std::optional<std::string> read_peek(C10dConnection& connection) const {
    std::string value = connection.read_string();
    return value == absent ? std::nullopt : std::optional(std::move(value));
  }

  // Checks first, because PyTorch wakes those who wait for an absent key when a compare-and-set on it fails.
  std::optional<std::string> peek(const std::string& key) {
    return with_connection([&, wire_key = c10d_keys({&key, 1})](C10dConnection& connection) {
      connection.request(C10dOperation::check, wire_key);
      if (!connection.read_ready()) return std::optional<std::string>();
      request_peek(connection, wire_key);
      return read_peek(connection);
    });
  }

  // Waits for the keys, and reads them into `values` unless that is null.
  static C10dConnection::Waited fetch(C10dConnection& connection, StringSpan keys, Values* values,
                                      detail::TimePoint deadline, const std::stop_token& stop) {
    for (;;) {
      const C10dConnection::Waited waited = connection.wait(keys, deadline, stop);
      if (waited != C10dConnection::Waited::ready) return waited;
      // A key may have been deleted since, and PyTorch's server wakes some waits for nothing.
      connection.request(C10dOperation::check, keys);
      if (values != nullptr) connection.request(C10dOperation::multi_get, keys);
      const bool present = connection.read_ready();
      for (std::size_t i = 0; values != nullptr && i < keys.size(); ++i) {
        std::string value = connection.read_string();
        if (present) values->push_back(std::move(value));
      }
      if (present) return waited;
    }
  }

  void await(Store& store, const Keys& keys, Values* values, Duration timeout, const std::stop_token& stop) {
    const detail::TimePoint deadline = detail::deadline_after(timeout);
    const Keys wire_keys = c10d_keys(keys);
    for_c10d_batches(wire_keys, [&](std::size_t first, std::size_t count) {
      for (;;) {
        const C10dConnection::Waited waited = with_connection([&](C10dConnection& connection) {
          return fetch(connection, StringSpan(wire_keys).subspan(first, count), values, deadline, stop);
        });
        if (waited == C10dConnection::Waited::ready) return;
        if (stop.stop_requested()) throw detail::wait_cancelled(keys);
        if (waited == C10dConnection::Waited::abandoned) {
          throw detail::wait_timed_out(
              timeout, keys, detail::concat("the store at ", options.endpoint, " is slow to answer"));
        }
        if (const Keys missing = store.missing(keys); !missing.empty())
          throw detail::wait_timed_out(timeout, missing);
      }
    });
  }

  const C10dStoreOptions options;
  const std::string absent = detail::random_bytes(16);
  detail::Address address;
  std::string local_ip;
  detail::IdlePool<C10dConnection> pool;
  detail::Mutex mutex;
  std::optional<detail::StoreFailure> failure ROLLCALL_GUARDED_BY(mutex);
  detail::ProcessTag process;
};

C10dStore::C10dStore(const C10dStoreOptions& options)
    : Store(within_c10d(options.limits)), state_(std::make_unique<State>(options)) {}

C10dStore::C10dStore(const StoreLimits& limits, std::unique_ptr<State> state)
    : Store(limits), state_(std::move(state)) {}

std::shared_ptr<Store> detail::StoreRedialer::redial(const C10dStore& broken, Duration timeout,
                                                     const std::stop_token& stop) {
  C10dStoreOptions options = broken.state().options;
  options.connect_timeout = timeout;
  options.stop = stop;
  auto state = std::make_unique<C10dStore::State>(std::move(options), broken.state().address);
  return std::shared_ptr<C10dStore>(new C10dStore(broken.limits(), std::move(state)));
}

C10dStore::~C10dStore() {
  if (state_->process.is_inherited()) detail::leak(state_);
}

C10dStore::State& C10dStore::state() const {
  if (state_->process.is_inherited()) throw detail::inherited_error("this C10dStore", ErrorCode::unavailable);
  return *state_;
}

const std::string& C10dStore::local_ip() const { return state_->local_ip; }

void C10dStore::do_set(const Keys& keys, const Values& values) {
  const Keys wire_keys = c10d_keys(keys);
  state().with_connection([&](C10dConnection& connection) {
    // Not multi_set: PyTorch's server applies the pairs of that as they come, and starts over after each
    // read. That takes quadratic time, and undoes what other clients have written meanwhile.
    for (std::size_t i = 0; i < keys.size(); ++i)
      connection.request(C10dOperation::set, {&wire_keys[i], 1}, {&values[i], 1});
    connection.confirm();
  });
}

Store::Values C10dStore::do_get(const Keys& keys, Duration timeout, std::stop_token stop) {
  Values values;
  state().await(*this, keys, &values, timeout, stop);
  return values;
}

void C10dStore::do_wait(const Keys& keys, Duration timeout, std::stop_token stop) {
  state().await(*this, keys, nullptr, timeout, stop);
}

Store::Keys C10dStore::do_missing(const Keys& keys) {
  return state().with_connection([&](C10dConnection& connection) {
    for (const std::string& key : c10d_keys(keys)) connection.request(C10dOperation::check, {&key, 1});
    Keys missing;
    for (const std::string& key : keys) {
      if (!connection.read_ready()) missing.push_back(key);
    }
    return missing;
  });
}

std::int64_t C10dStore::do_add(const std::string& key, std::int64_t delta) {
  // Checks the value first, because PyTorch's server would wrap around on an overflow, ignore text after the
  // number, and hang up on a value that is no number.
  const std::optional<std::string> value = state().peek(key);
  detail::checked_sum(key, value ? &*value : nullptr, delta);
  return state().with_connection([&](C10dConnection& connection) {
    connection.request(C10dOperation::add, c10d_keys({&key, 1}), {}, delta);
    return connection.read_number();
  });
}

CompareSetResult C10dStore::do_compare_set(const std::string& key, const std::string& expected,
                                           const std::string& desired) {
  if (!expected.empty() && !check({key})) return {};  // See peek().
  return state().with_connection([&](C10dConnection& connection) -> CompareSetResult {
    // The reply does not say whether the value was there already. The server carries out requests that arrive
    // together with nothing in between, so a peek that is sent just ahead of it tells.
    const Keys wire_key = c10d_keys({&key, 1});
    state().request_peek(connection, wire_key);
    connection.request(C10dOperation::compare_set, wire_key, std::array{expected, desired});
    // PyTorch's older server wakes nobody when a compare-and-set creates a key, but it does for an append.
    if (expected.empty()) connection.request(C10dOperation::append, wire_key, {&expected, 1});
    const std::optional<std::string> before = state().read_peek(connection);
    std::string after = connection.read_string();
    if (expected.empty()) connection.confirm();
    if (!before && !expected.empty()) return {};
    const bool swapped = after == desired && (before != desired || expected == desired);
    return {swapped, std::move(after)};
  });
}

void C10dStore::do_append(const std::string& key, const std::string& value) {
  detail::check_value_size(state().peek(key).value_or("").size() + value.size(), limits());
  state().with_connection([&](C10dConnection& connection) {
    connection.request(C10dOperation::append, c10d_keys({&key, 1}), {&value, 1});
    connection.confirm();
  });
}

std::int64_t C10dStore::do_delete(const Keys& keys) {
  return state().with_connection([&](C10dConnection& connection) {
    for (const std::string& key : c10d_keys(keys)) connection.request(C10dOperation::delete_key, {&key, 1});
    std::int64_t count = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) count += connection.read_number() != 0 ? 1 : 0;
    return count;
  });
}

// An older server hangs up on this request, so a failure here does not count as the loss of the store.
Store::Keys C10dStore::do_list(const std::string& prefix) {
  const State::PooledConnection connection = state().borrow();
  try {
    connection->request(C10dOperation::list_keys);
    Keys keys;
    for (std::int64_t left = connection->read_number(); left > 0; --left) {
      const std::string key = connection->read_string();
      if (key.starts_with('/') && key.compare(1, prefix.size(), prefix) == 0) keys.push_back(key.substr(1));
    }
    return keys;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    throw Error(error.code(), detail::concat(error.what(), "; or its PyTorch is too old to list keys"));
  }
}

}  // namespace rollcall
