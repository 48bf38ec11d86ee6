#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "store/core/output_queue.h"
#include "store/core/rules.h"

namespace rollcall::detail {

/// Keys, their values and those who wait for them. It has no lock, and must outlive its waits.
class KeyTable {
 public:
  class Wait;

  struct Entry {
    SharedBytes value;
    std::int64_t revision = 0;  ///< Higher with each write to the table.
  };

  /// Both give null for an absent key.
  const Entry* find(std::string_view key) const;
  const std::string* value(std::string_view key) const;

  void put(std::string_view key, std::string value);

  /// Ends no wait before all are stored, so that nobody reads half of them.
  void put(const Keys& keys, Values values);

  /// Throws too_large, and changes nothing, if the value would pass the limit.
  void append(std::string_view key, std::string_view value, const StoreLimits& limits);

  bool erase(std::string_view key);

  /// Lets the oldest `each_offered` wait for this key count it as present. It is for PyTorch's queues, where
  /// a push wakes one client.
  void offer(std::string_view key);

  /// The keys that start with `prefix`, valid until the table changes.
  std::vector<std::string_view> list(std::string_view prefix) const;
  std::size_t size() const { return entries_.size(); }

 private:
  struct Waiter {
    Wait* wait;
    std::size_t index;  // Of the key, among those of the wait.
  };
  using Waiters = std::multimap<std::string_view, Waiter>;

  bool store(std::string_view key, std::string value);
  void wake(std::string_view key);

  std::map<std::string, Entry, std::less<>> entries_;
  Waiters waiters_;
  std::int64_t revision_ = 0;
};

/// A wait for some keys, which lasts as long as this object. Its cost is linear in their number.
class KeyTable::Wait {
 public:
  enum class Until {
    each_seen,     ///< Each key has existed at some moment.
    all_present,   ///< They all exist at once.
    each_offered,  ///< Each key has existed, or has been named to offer().
  };

  /// If it is not over at once, `on_over` runs inside the write that ends it. That function may read the
  /// table and destroy the wait, but must not write.
  Wait(KeyTable& table, Keys keys, Until until, std::function<void()> on_over);
  Wait(const Wait&) = delete;
  ~Wait();

  bool is_over() const { return remaining_ == 0; }
  const Keys& keys() const { return keys_; }

  /// The positions of the keys that it lacks.
  std::vector<std::uint64_t> missing() const;

 private:
  friend class KeyTable;

  void register_keys();
  void mark_seen(std::size_t index);

  KeyTable& table_;
  const Keys keys_;
  const Until until_;
  std::function<void()> on_over_;
  std::vector<Waiters::iterator> places_;  // The end, for a key that is not awaited.
  std::size_t remaining_ = 0;
};

}  // namespace rollcall::detail
