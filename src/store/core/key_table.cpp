#include "store/core/key_table.h"

#include <utility>

namespace rollcall::detail {

const KeyTable::Entry* KeyTable::find(std::string_view key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

const std::string* KeyTable::value(std::string_view key) const {
  const Entry* entry = find(key);
  return entry == nullptr ? nullptr : entry->value.get();
}

void KeyTable::put(std::string_view key, std::string value) {
  if (store(key, std::move(value))) wake(key);
}

void KeyTable::put(const Keys& keys, Values values) {
  for (std::size_t i = 0; i < keys.size(); ++i) store(keys[i], std::move(values[i]));
  for (const std::string& key : keys) wake(key);
}

// Whether the key is new.
bool KeyTable::store(std::string_view key, std::string value) {
  auto place = entries_.lower_bound(key);
  const bool is_new = place == entries_.end() || place->first != key;
  Entry entry{share(std::move(value)), ++revision_};
  if (is_new) place = entries_.emplace_hint(place, key, Entry());
  place->second = std::move(entry);
  return is_new;
}

void KeyTable::append(std::string_view key, std::string_view value, const StoreLimits& limits) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return put(key, std::string(value));
  Entry& entry = found->second;
  check_value_size(entry.value->size() + value.size(), limits);
  if (entry.value.use_count() > 1) entry.value = share(*entry.value);
  *entry.value += value;
  entry.revision = ++revision_;
}

bool KeyTable::erase(std::string_view key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  entries_.erase(found);
  return true;
}

std::vector<std::string_view> KeyTable::list(std::string_view prefix) const {
  std::vector<std::string_view> keys;
  for (auto it = entries_.lower_bound(prefix); it != entries_.end() && it->first.starts_with(prefix); ++it) {
    keys.emplace_back(it->first);
  }
  return keys;
}

void KeyTable::offer(std::string_view key) {
  for (auto it = waiters_.lower_bound(key); it != waiters_.end() && it->first == key; ++it) {
    if (it->second.wait->until_ == Wait::Until::each_offered)
      return it->second.wait->mark_seen(it->second.index);
  }
}

void KeyTable::wake(std::string_view key) {
  // Looks the key up afresh each time, since ending one wait may remove others.
  for (auto it = waiters_.lower_bound(key); it != waiters_.end() && it->first == key;
       it = waiters_.lower_bound(key)) {
    it->second.wait->mark_seen(it->second.index);
  }
}

KeyTable::Wait::Wait(KeyTable& table, Keys keys, Until until, std::function<void()> on_over)
    : table_(table),
      keys_(std::move(keys)),
      until_(until),
      on_over_(std::move(on_over)),
      places_(keys_.size(), table.waiters_.end()) {
  register_keys();
}

KeyTable::Wait::~Wait() {
  for (const auto place : places_) {
    if (place != table_.waiters_.end()) table_.waiters_.erase(place);
  }
}

std::vector<std::uint64_t> KeyTable::Wait::missing() const {
  std::vector<std::uint64_t> positions;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    const bool deleted = until_ == Until::all_present && table_.find(keys_[i]) == nullptr;
    if (deleted || places_[i] != table_.waiters_.end()) positions.push_back(i);
  }
  return positions;
}

void KeyTable::Wait::register_keys() {
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    if (table_.find(keys_[i]) != nullptr) continue;
    places_[i] = table_.waiters_.emplace(keys_[i], Waiter{this, i});
    ++remaining_;
  }
}

void KeyTable::Wait::mark_seen(std::size_t index) {
  table_.waiters_.erase(std::exchange(places_[index], table_.waiters_.end()));
  if (--remaining_ == 0 && until_ == Until::all_present) register_keys();
  if (remaining_ == 0) std::exchange(on_over_, nullptr)();
}

}  // namespace rollcall::detail
