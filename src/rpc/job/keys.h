#pragma once

#include <rollcall/store.h>

#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "membership/roster.h"

namespace rollcall::detail {

/// The names of one generation's keys. docs/wire-formats.md says who writes each.
class JobKeys {
 public:
  static constexpr const char* kRoot = "rollcall/";
  static constexpr const char* kMaster = "rollcall/master";

  explicit JobKeys(const std::string& generation) : prefix_(concat(kRoot, generation, '/')) {}

  const std::string& prefix() const { return prefix_; }
  std::string member(int rank) const { return concat(prefix_, "member/", rank); }
  std::string outcome() const { return prefix_ + "outcome"; }
  std::string chunk(std::size_t index) const { return concat(prefix_, "table/", index); }
  std::string arrivals() const { return prefix_ + "round/"; }
  std::string arrival(std::uint64_t round, int rank) const { return concat(arrivals(), round, '/', rank); }
  std::string release(std::uint64_t round) const { return concat(prefix_, "release/", round); }
  std::string done(int rank) const { return concat(prefix_, "done/", rank); }

 private:
  std::string prefix_;
};

/// One key for each of some ranks.
class RankKeys {
 public:
  template <class KeyOf>
  RankKeys(std::vector<int> ranks, KeyOf key_of) : ranks_(std::move(ranks)) {
    keys_.reserve(ranks_.size());
    for (const int rank : ranks_) keys_.push_back(key_of(rank));
  }

  const std::vector<int>& ranks() const { return ranks_; }
  const Store::Keys& keys() const { return keys_; }

  /// The ranks whose keys are not in the store.
  std::vector<int> missing_from(Store& store) const {
    const Store::Keys missing = store.missing(keys_);
    std::vector<int> ranks;
    for (std::size_t i = 0; i < keys_.size() && ranks.size() < missing.size(); ++i) {
      if (keys_[i] == missing[ranks.size()]) ranks.push_back(ranks_[i]);
    }
    return ranks;
  }

 private:
  std::vector<int> ranks_;
  Store::Keys keys_;
};

/// Ranks 1 to world_size - 1.
inline std::vector<int> ranks_after_master(int world_size) {
  std::vector<int> ranks;
  for (int rank = 1; rank < world_size; ++rank) ranks.push_back(rank);
  return ranks;
}

/// Whether a worker other than rank 0 may ask the store, for its log, who is missing. The question names
/// every rank, so in a large job even a few askers would cost the master more than the job itself.
inline bool may_list_the_absent(int rank, int world_size) {
  return rank <= kWatchFanOut && world_size <= 1024;
}

/// Runs a blocking store call. False if its time ran out or `stop` ended it.
template <class Wait>
bool wait_a_while(const std::stop_token& stop, Wait wait) {
  try {
    wait();
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::timeout ||
        (error.code() == ErrorCode::cancelled && stop.stop_requested())) {
      return false;
    }
    throw;
  }
}

/// The key's value, if it has one now.
inline std::optional<std::string> peek(Store& store, const std::string& key) {
  std::optional<std::string> value;
  if (store.check({key})) wait_a_while({}, [&] { value = store.get(key, Duration(1)); });
  return value;
}

}  // namespace rollcall::detail
