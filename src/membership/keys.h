#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "membership/log.h"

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
  std::string head() const { return prefix_ + "head"; }
  std::string snapshot(std::uint64_t id, std::uint32_t chunk) const {
    return concat(prefix_, "snapshot/", id, '/', chunk);
  }
  std::string in_shutdown(const ProcessId& process) const {
    return concat(prefix_, "shutdown/", process.rank, '.', process.incarnation);
  }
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
  RankKeys(std::vector<int> ranks, const KeyOf& key_of) : ranks_(std::move(ranks)) {
    keys_.reserve(ranks_.size());
    for (const int rank : ranks_) keys_.push_back(key_of(rank));
  }

  const std::vector<int>& ranks() const { return ranks_; }
  const std::vector<std::string>& keys() const { return keys_; }

  /// The ranks of some of the keys, which must be in the same order.
  std::vector<int> ranks_of(const std::vector<std::string>& some) const {
    std::vector<int> ranks;
    for (std::size_t i = 0; i < keys_.size() && ranks.size() < some.size(); ++i) {
      if (keys_[i] == some[ranks.size()]) ranks.push_back(ranks_[i]);
    }
    return ranks;
  }

 private:
  std::vector<int> ranks_;
  std::vector<std::string> keys_;
};

/// Ranks 1 to world_size - 1.
inline std::vector<int> ranks_after_master(int world_size) {
  std::vector<int> ranks;
  for (int rank = 1; rank < world_size; ++rank) ranks.push_back(rank);
  return ranks;
}

/// Whether a worker other than rank 0 may ask the store, for its log, who is missing. The question names
/// every rank, so in a large job even a few askers would cost the master more than the job itself.
inline bool may_list_the_absent(int rank, int world_size) { return rank <= 32 && world_size <= 1024; }

}  // namespace rollcall::detail
