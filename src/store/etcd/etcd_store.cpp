#include <rollcall/store.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "base/fork.h"
#include "base/log.h"
#include "store/core/rules.h"
#include "store/etcd/lease.h"
#include "store/etcd/writer.h"

namespace rollcall {
namespace {

using detail::EtcdAnswer;
using detail::EtcdBounds;
using detail::EtcdPair;
using detail::EtcdTransaction;
using detail::EtcdWriter;

// By default etcd takes 128 operations and 1.5 MiB in a transaction. The writer's marker is one more.
constexpr std::size_t kEtcdBatchKeys = 127;
constexpr std::size_t kEtcdBatchBytes = 1 << 20;

StoreLimits within_etcd(const StoreLimits& limits) {
  return {std::min<std::size_t>(limits.key_bytes, 64 << 10), std::min(limits.value_bytes, kEtcdBatchBytes)};
}

// Calls `action` with runs of the items that fit one transaction.
template <class Items, class Size, class Action>
void for_etcd_batches(const Items& items, Size size_of, Action action) {
  for (auto first = items.begin(); first != items.end();) {
    auto last = std::next(first);
    std::size_t bytes = size_of(*first);
    for (std::size_t count = 1; last != items.end() && count < kEtcdBatchKeys; ++count, ++last) {
      if ((bytes += size_of(*last)) > kEtcdBatchBytes) break;
    }
    action(first, last);
    first = last;
  }
}

}  // namespace

struct EtcdStore::State {
  using KeySet = std::set<std::string>;  // Of keys as etcd has them.
  using Found = std::map<std::string, EtcdPair>;

  explicit State(const EtcdStoreOptions& options)
      : prefix(options.prefix), cluster(options), lease(cluster, prefix, options.lease_ttl) {}

  ~State() {
    try {
      KeySet markers;
      while (const auto writer = writers.take()) markers.insert(writer->marker());
      const detail::TimePoint deadline = detail::Clock::now() + detail::kStoreGracePeriod;
      for_each_batch(markers, detail::etcd_delete, [&](const EtcdTransaction& deletions) {
        if (!cluster.clean_up(deletions, deadline)) throw Error(ErrorCode::unavailable, "no member answered");
      });
    } catch (const Error& error) {
      detail::log_info("left a marker in etcd for the lease to remove: ", error.what());
    }
  }

  std::string full(const std::string& key) const { return detail::concat(prefix, '/', key); }

  KeySet full(const Keys& keys) const {
    KeySet set;
    for (const std::string& key : keys) set.insert(full(key));
    return set;
  }

  // Those of the keys, in their order, that are in the set.
  Keys among(const Keys& keys, const KeySet& set) const {
    Keys chosen;
    std::ranges::copy_if(keys, std::back_inserter(chosen),
                         [&](const auto& key) { return set.contains(full(key)); });
    return chosen;
  }

  // Calls `action` with transactions that hold `operation(key)` for each key.
  template <class Operation, class Action>
  static void for_each_batch(const KeySet& keys, Operation operation, Action action) {
    for_etcd_batches(keys, std::mem_fn(&std::string::size), [&](auto first, auto last) {
      EtcdTransaction transaction;
      std::transform(first, last, std::back_inserter(transaction.then), operation);
      action(std::move(transaction));
    });
  }

  // Reads the keys, and moves those that exist from the set to `found`. Returns a revision no older than the
  // call.
  std::int64_t look_up(KeySet& keys, Found& found, bool with_values, const EtcdBounds& bounds = {}) {
    std::int64_t revision = 0;
    const auto read = [&](const std::string& key) { return detail::etcd_read(key, with_values); };
    for_each_batch(KeySet(keys), read, [&](const EtcdTransaction& reads) {
      EtcdAnswer answer = cluster.transact(reads, bounds);
      if (revision == 0) revision = answer.revision;
      for (EtcdPair& pair : answer.pairs) {
        if (keys.erase(pair.key) > 0) found[pair.key] = pair;
      }
    });
    return revision;
  }

  // Blocks until each of the keys has been seen. False, with the rest still in the set, at the deadline.
  bool watch_for(KeySet& keys, Found& found, bool with_values, const EtcdBounds& bounds) {
    const auto look_again = [&] {
      const bool has_deadline = bounds.deadline != detail::kNever;
      const auto limit = has_deadline
                             ? std::max(bounds.deadline, detail::Clock::now()) + detail::kStoreGracePeriod
                             : detail::kNever;
      return look_up(keys, found, with_values, {limit, bounds.stop});
    };
    // Each look also finds out whether the member is alive, and moves on to another if it is not.
    for (std::int64_t revision = look_again(); !keys.empty(); revision = look_again()) {
      if (detail::Clock::now() >= bounds.deadline) return false;
      // Watching from now and then looking again is faster than watching from a past revision, which etcd
      // serves ten times a second.
      cluster.watch(std::string(*keys.begin()), std::string(*keys.rbegin()), bounds,
                    [&](const EtcdAnswer& news) {
                      if (news.watch_created) look_again();
                      for (const EtcdPair& pair : news.pairs) {
                        // A member that lags may report a write that has been undone since.
                        if (pair.revision > revision && keys.erase(pair.key) > 0) found[pair.key] = pair;
                      }
                      return !keys.empty();
                    });
    }
    return true;
  }

  Found await(const Keys& keys, bool with_values, Duration timeout, const std::stop_token& stop) {
    const EtcdBounds bounds{detail::deadline_after(timeout), stop};
    KeySet pending = full(keys);
    const bool read_together = with_values && pending.size() > 1;
    Found found;
    try {
      while (watch_for(pending, found, with_values && !read_together, bounds)) {
        if (!read_together) return found;
        pending = full(keys);
        look_up(pending, found, true, {.stop = stop});
        if (pending.empty()) return found;
      }
    } catch (const Error& error) {
      if (stop.stop_requested()) throw detail::wait_cancelled(keys);
      if (error.code() != ErrorCode::timeout) throw;
      throw detail::wait_timed_out(timeout, among(keys, pending), error.what());
    }
    throw detail::wait_timed_out(timeout, among(keys, pending));
  }

  EtcdWriter::Outcome write(EtcdTransaction transaction) {
    std::unique_ptr<EtcdWriter> writer = writers.take();
    if (!writer) writer = std::make_unique<EtcdWriter>(cluster, prefix, lease.id());
    EtcdWriter::Outcome outcome = writer->write(std::move(transaction));
    writers.put(std::move(writer));
    return outcome;
  }

  // Atomically replaces a value, or null, by what `change` makes of it, unless that is nothing.
  void update(const std::string& key,
              const std::function<std::optional<std::string>(const std::string*)>& change) {
    const std::string name = full(key);
    const EtcdTransaction read{.then = {detail::etcd_read(name)}};
    std::minstd_rand random(std::random_device{}());
    for (double window = 0.002;; window = std::min(2 * window, 0.25)) {
      const std::vector<EtcdPair> current = cluster.transact(read).pairs;
      const std::optional<std::string> value = change(current.empty() ? nullptr : &current.front().value);
      if (!value) return;
      const std::int64_t revision = current.empty() ? 0 : current.front().revision;
      if (write({{detail::etcd_revision_is(name, revision)}, {detail::etcd_put(name, *value, lease.id())}})
              .succeeded)
        return;
      cluster.pause(Duration(std::uniform_real_distribution(window / 10, window)(random)));
    }
  }

  EtcdAnswer range(const std::string& key_prefix, std::string_view flag) {
    return cluster.call("/v3/kv/range", detail::concat('{', detail::etcd_prefix_members(full(key_prefix)),
                                                       ",\"", flag, "\":true}"));
  }

  const std::string prefix;
  detail::EtcdCluster cluster;
  const detail::EtcdLease lease;
  detail::IdlePool<EtcdWriter> writers;
  detail::ProcessTag process;
};

EtcdStore::EtcdStore(const EtcdStoreOptions& options)
    : Store(within_etcd(options.limits)), state_(std::make_unique<State>(options)) {}

EtcdStore::~EtcdStore() {
  if (state_->process.is_inherited()) detail::leak(state_);
}

EtcdStore::State& EtcdStore::state() const {
  if (state_->process.is_inherited()) throw detail::inherited_error("this EtcdStore", ErrorCode::unavailable);
  return *state_;
}

const std::string& EtcdStore::local_ip() const { return state_->cluster.local_ip(); }

const std::string& EtcdStore::endpoint() const { return state_->cluster.first_member(); }

void EtcdStore::do_set(const Keys& keys, const Values& values) {
  // etcd refuses a key that is put twice. Batches keep the caller's order, so a later key vouches for earlier
  // ones.
  std::map<std::string_view, std::size_t> last_place;
  for (std::size_t i = 0; i < keys.size(); ++i) last_place[keys[i]] = i;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (last_place[keys[i]] == i) places.push_back(i);
  }
  const auto size_of = [&](std::size_t i) {
    return state().prefix.size() + keys[i].size() + values[i].size();
  };
  for_etcd_batches(places, size_of, [&](auto first, auto last) {
    EtcdTransaction puts;
    for (; first != last; ++first) {
      puts.then.push_back(detail::etcd_put(state().full(keys[*first]), values[*first], state().lease.id()));
    }
    state().write(std::move(puts));
  });
}

Store::Values EtcdStore::do_get(const Keys& keys, Duration timeout, std::stop_token stop) {
  const State::Found found = state().await(keys, true, timeout, stop);
  Values values;
  for (const std::string& key : keys) values.push_back(found.at(state().full(key)).value);
  return values;
}

void EtcdStore::do_wait(const Keys& keys, Duration timeout, std::stop_token stop) {
  state().await(keys, false, timeout, stop);
}

Store::Keys EtcdStore::do_missing(const Keys& keys) {
  State::KeySet absent = state().full(keys);
  State::Found found;
  state().look_up(absent, found, false);
  return state().among(keys, absent);
}

std::int64_t EtcdStore::do_add(const std::string& key, std::int64_t delta) {
  std::int64_t sum = 0;
  state().update(key, [&](const std::string* value) {
    return std::to_string(sum = detail::checked_sum(key, value, delta));
  });
  return sum;
}

CompareSetResult EtcdStore::do_compare_set(const std::string& key, const std::string& expected,
                                           const std::string& desired) {
  CompareSetResult result;
  state().update(key, [&](const std::string* value) {
    result.swapped = detail::is_expected(value, expected);
    result.value = result.swapped ? desired : value != nullptr ? *value : std::string();
    return result.swapped ? std::optional(desired) : std::nullopt;
  });
  return result;
}

void EtcdStore::do_append(const std::string& key, const std::string& value) {
  state().update(key, [&](const std::string* start) {
    std::string whole = start != nullptr ? *start + value : value;
    detail::check_value_size(whole.size(), limits());
    return whole;
  });
}

std::int64_t EtcdStore::do_delete(const Keys& keys) {
  std::int64_t count = 0;
  for_etcd_batches(state().full(keys), std::mem_fn(&std::string::size), [&](auto first, auto last) {
    EtcdTransaction deletions;
    std::transform(first, last, std::back_inserter(deletions.then), detail::etcd_delete);
    const EtcdWriter::Outcome outcome = state().write(std::move(deletions));
    count += outcome.deleted;
    if (!outcome.reply_lost) return;
    EtcdTransaction history;
    for (; first != last; ++first)
      history.then.push_back(detail::etcd_read(*first, false, outcome.revision - 1));
    count += state().cluster.transact(history).count;
  });
  return count;
}

Store::Keys EtcdStore::do_list(const std::string& prefix) {
  Keys keys;
  for (EtcdPair& pair : state().range(prefix, "keys_only").pairs) {
    keys.push_back(std::move(pair.key.erase(0, state().prefix.size() + 1)));
  }
  return keys;
}

std::int64_t EtcdStore::do_count(const std::string& prefix) {
  return state().range(prefix, "count_only").count;
}

}  // namespace rollcall
