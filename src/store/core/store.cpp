#include <rollcall/store.h>

#include <algorithm>

#include "base/settings.h"
#include "base/text.h"
#include "store/core/rules.h"

namespace rollcall {
namespace {

using detail::check_key_size;
using detail::check_value_size;

std::vector<std::string> list_of(std::string only) {
  std::vector<std::string> list;
  list.push_back(std::move(only));
  return list;
}

void check_key_sizes(const Store::Keys& keys, const StoreLimits& limits) {
  for (const std::string& key : keys) check_key_size(key.size(), limits);
}

Store::Keys with_prefix(const std::string& prefix, const Store::Keys& keys) {
  Store::Keys prefixed;
  prefixed.reserve(keys.size());
  for (const std::string& key : keys) prefixed.push_back(prefix + key);
  return prefixed;
}

Store::Keys without_prefix(const std::string& prefix, Store::Keys keys) {
  for (std::string& key : keys) key.erase(0, prefix.size());
  return keys;
}

StoreLimits limits_under_prefix(const std::string& prefix, const Store* store) {
  if (store == nullptr) throw Error(ErrorCode::invalid_argument, "a PrefixStore needs a store, and got null");
  StoreLimits limits = store->limits();
  check_key_size(prefix.size() + 1, limits);
  limits.key_bytes -= prefix.size() + 1;
  return limits;
}

}  // namespace

StoreLimits StoreLimits::from_environment() {
  StoreLimits limits;
  if (const auto setting = detail::read_variable("ROLLCALL_STORE_KEY_LIMIT")) {
    limits.key_bytes = setting->as_size();
  }
  if (const auto setting = detail::read_variable("ROLLCALL_STORE_VALUE_LIMIT")) {
    limits.value_bytes = setting->as_size();
  }
  return limits;
}

void Store::set(std::string key, std::string value) {
  multi_set(list_of(std::move(key)), list_of(std::move(value)));
}

void Store::multi_set(const Keys& keys, const Values& values) {
  if (keys.size() != values.size()) {
    throw Error(ErrorCode::invalid_argument,
                detail::concat("multi_set got ", keys.size(), " keys but ", values.size(), " values"));
  }
  check_key_sizes(keys, limits_);
  for (const std::string& value : values) check_value_size(value.size(), limits_);
  if (!keys.empty()) do_set(keys, values);
}

void Store::arrive(const std::string& key, const std::string& value, std::stop_token stop) {
  check_key_size(key.size(), limits_);
  check_value_size(value.size(), limits_);
  do_arrive(key, value, std::move(stop));
}

std::string Store::get(std::string key, std::optional<Duration> timeout, std::stop_token stop) {
  return std::move(multi_get(list_of(std::move(key)), timeout, std::move(stop)).at(0));
}

Store::Values Store::multi_get(const Keys& keys, std::optional<Duration> timeout, std::stop_token stop) {
  if (keys.empty()) return {};
  check_key_sizes(keys, limits_);
  if (stop.stop_requested()) throw detail::wait_cancelled(keys);
  return do_get(keys, timeout.value_or(timeout_.load()), std::move(stop));
}

void Store::wait(const Keys& keys, std::optional<Duration> timeout, std::stop_token stop) {
  if (keys.empty()) return;
  check_key_sizes(keys, limits_);
  if (stop.stop_requested()) throw detail::wait_cancelled(keys);
  do_wait(keys, timeout.value_or(timeout_.load()), std::move(stop));
}

bool Store::check(const Keys& keys) { return missing(keys).empty(); }

Store::Keys Store::missing(const Keys& keys) {
  check_key_sizes(keys, limits_);
  return keys.empty() ? Keys() : do_missing(keys);
}

std::int64_t Store::add(const std::string& key, std::int64_t delta) {
  check_key_size(key.size(), limits_);
  return do_add(key, delta);
}

CompareSetResult Store::compare_set(const std::string& key, const std::string& expected,
                                    const std::string& desired) {
  check_key_size(key.size(), limits_);
  check_value_size(std::max(expected.size(), desired.size()), limits_);
  return do_compare_set(key, expected, desired);
}

void Store::append(const std::string& key, const std::string& value) {
  check_key_size(key.size(), limits_);
  check_value_size(value.size(), limits_);
  do_append(key, value);
}

bool Store::delete_key(std::string key) { return delete_keys(list_of(std::move(key))) > 0; }

std::int64_t Store::delete_keys(const Keys& keys) {
  check_key_sizes(keys, limits_);
  return keys.empty() ? 0 : do_delete(keys);
}

Store::Keys Store::list_keys(const std::string& prefix) {
  check_key_size(prefix.size(), limits_);
  Keys keys = do_list(prefix);
  std::sort(keys.begin(), keys.end());
  return keys;
}

std::int64_t Store::num_keys(const std::string& prefix) {
  check_key_size(prefix.size(), limits_);
  return do_count(prefix);
}

void Store::do_arrive(const std::string& key, const std::string& value, std::stop_token /*stop*/) {
  do_set({key}, {value});
}

void Store::do_wait(const Keys& keys, Duration timeout, std::stop_token stop) {
  do_get(keys, timeout, std::move(stop));
}

void Store::do_append(const std::string& key, const std::string& value) {
  for (std::string current;;) {
    CompareSetResult result = compare_set(key, current, current + value);
    if (result.swapped) return;
    current = std::move(result.value);
  }
}

std::int64_t Store::do_count(const std::string& prefix) { return std::ssize(do_list(prefix)); }

PrefixStore::PrefixStore(std::string prefix, std::shared_ptr<Store> store)
    : Store(limits_under_prefix(prefix, store.get())),
      prefix_(std::move(prefix) + '/'),
      store_(std::move(store)) {
  set_timeout(store_->timeout());
}

void PrefixStore::do_set(const Keys& keys, const Values& values) {
  store_->multi_set(with_prefix(prefix_, keys), values);
}

void PrefixStore::do_arrive(const std::string& key, const std::string& value, std::stop_token stop) {
  store_->arrive(prefix_ + key, value, std::move(stop));
}

Store::Values PrefixStore::do_get(const Keys& keys, Duration timeout, std::stop_token stop) {
  return store_->multi_get(with_prefix(prefix_, keys), timeout, std::move(stop));
}

void PrefixStore::do_wait(const Keys& keys, Duration timeout, std::stop_token stop) {
  store_->wait(with_prefix(prefix_, keys), timeout, std::move(stop));
}

Store::Keys PrefixStore::do_missing(const Keys& keys) {
  return without_prefix(prefix_, store_->missing(with_prefix(prefix_, keys)));
}

std::int64_t PrefixStore::do_add(const std::string& key, std::int64_t delta) {
  return store_->add(prefix_ + key, delta);
}

CompareSetResult PrefixStore::do_compare_set(const std::string& key, const std::string& expected,
                                             const std::string& desired) {
  return store_->compare_set(prefix_ + key, expected, desired);
}

void PrefixStore::do_append(const std::string& key, const std::string& value) {
  store_->append(prefix_ + key, value);
}

std::int64_t PrefixStore::do_delete(const Keys& keys) {
  return store_->delete_keys(with_prefix(prefix_, keys));
}

Store::Keys PrefixStore::do_list(const std::string& prefix) {
  return without_prefix(prefix_, store_->list_keys(prefix_ + prefix));
}

std::int64_t PrefixStore::do_count(const std::string& prefix) { return store_->num_keys(prefix_ + prefix); }

}  // namespace rollcall
