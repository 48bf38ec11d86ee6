#include <rollcall/store.h>

#include <condition_variable>

#include "base/clock.h"
#include "base/mutex.h"
#include "store/core/key_table.h"

namespace rollcall {

using detail::KeyTable;

struct MemoryStore::State {
  // Reads the values inside the write that ends the wait, so a key that is deleted at once is not missed.
  Values await(const Keys& keys, KeyTable::Wait::Until until, Duration timeout, const std::stop_token& stop) {
    std::condition_variable changed;
    const std::stop_callback on_stop(stop, [&] {
      const detail::MutexLock lock(mutex);
      changed.notify_one();
    });
    Values values;
    const auto finish = [&] {
      mutex.assume_held();  // It runs below, or inside a write to the table.
      if (until == KeyTable::Wait::Until::all_present) {
        for (const std::string& key : keys) values.push_back(*table.value(key));
      }
      changed.notify_one();
    };
    detail::MutexLock lock(mutex);
    const KeyTable::Wait wait(table, keys, until, finish);
    if (wait.is_over()) finish();
    changed.wait_until(lock, detail::waitable(detail::deadline_after(timeout)),
                       [&] { return wait.is_over() || stop.stop_requested(); });
    if (wait.is_over()) return values;
    if (stop.stop_requested()) throw detail::wait_cancelled(keys);
    Keys missing;
    for (const std::uint64_t position : wait.missing()) missing.push_back(keys[position]);
    throw detail::wait_timed_out(timeout, missing);
  }

  detail::Mutex mutex;
  KeyTable table ROLLCALL_GUARDED_BY(mutex);
};

MemoryStore::MemoryStore(const StoreLimits& limits) : Store(limits), state_(std::make_unique<State>()) {}

MemoryStore::~MemoryStore() = default;

void MemoryStore::do_set(const Keys& keys, const Values& values) {
  const detail::MutexLock lock(state_->mutex);
  state_->table.put(keys, values);
}

Store::Values MemoryStore::do_get(const Keys& keys, Duration timeout, std::stop_token stop) {
  return state_->await(keys, KeyTable::Wait::Until::all_present, timeout, stop);
}

void MemoryStore::do_wait(const Keys& keys, Duration timeout, std::stop_token stop) {
  state_->await(keys, KeyTable::Wait::Until::each_seen, timeout, stop);
}

Store::Keys MemoryStore::do_missing(const Keys& keys) {
  const detail::MutexLock lock(state_->mutex);
  Keys missing;
  for (const std::string& key : keys) {
    if (state_->table.find(key) == nullptr) missing.push_back(key);
  }
  return missing;
}

std::int64_t MemoryStore::do_add(const std::string& key, std::int64_t delta) {
  const detail::MutexLock lock(state_->mutex);
  const std::int64_t sum = detail::checked_sum(key, state_->table.value(key), delta);
  state_->table.put(key, std::to_string(sum));
  return sum;
}

CompareSetResult MemoryStore::do_compare_set(const std::string& key, const std::string& expected,
                                             const std::string& desired) {
  const detail::MutexLock lock(state_->mutex);
  const std::string* value = state_->table.value(key);
  if (!detail::is_expected(value, expected)) return {false, value != nullptr ? *value : std::string()};
  state_->table.put(key, desired);
  return {true, desired};
}

void MemoryStore::do_append(const std::string& key, const std::string& value) {
  const detail::MutexLock lock(state_->mutex);
  state_->table.append(key, value, limits());
}

std::int64_t MemoryStore::do_delete(const Keys& keys) {
  const detail::MutexLock lock(state_->mutex);
  std::int64_t count = 0;
  for (const std::string& key : keys) count += state_->table.erase(key) ? 1 : 0;
  return count;
}

Store::Keys MemoryStore::do_list(const std::string& prefix) {
  const detail::MutexLock lock(state_->mutex);
  const std::vector<std::string_view> keys = state_->table.list(prefix);
  return {keys.begin(), keys.end()};
}

}  // namespace rollcall
