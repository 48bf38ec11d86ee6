#pragma once

#include <rollcall/store.h>

#include <map>
#include <set>

// Concurrent histories, and whether a store that does one thing at a time could have produced them.
namespace rollcall::test {

struct Step {
  enum Kind { set, get, add, compare_set, append, erase, check, kinds };

  Kind kind = set;
  std::string key{};
  std::string value{};
  std::string expected{};
  std::string result{};
  int began = 0;
  int ended = 0;
};

/// The steps of each thread, in order.
using History = std::vector<std::vector<Step>>;

inline std::string perform(const Step& step, Store& store) {
  switch (step.kind) {
    case Step::set:
      store.set(step.key, step.value);
      return "";
    case Step::get:
      try {
        return store.get(step.key, std::chrono::milliseconds(2));
      } catch (const Error& error) {
        if (error.code() != ErrorCode::timeout) throw;
        return "absent";
      }
    case Step::add:
      return std::to_string(store.add(step.key, std::stoll(step.value)));
    case Step::compare_set: {
      const CompareSetResult result = store.compare_set(step.key, step.expected, step.value);
      return (result.swapped ? "swapped " : "kept ") + result.value;
    }
    case Step::append:
      store.append(step.key, step.value);
      return "";
    case Step::erase:
      return store.delete_key(step.key) ? "present" : "absent";
    default:
      return store.check({step.key}) ? "present" : "absent";
  }
}

using Model = std::map<std::string, std::string>;

inline std::string perform(const Step& step, Model& model) {
  const bool present = model.contains(step.key);
  const std::string value = present ? model[step.key] : "";
  switch (step.kind) {
    case Step::set:
      model[step.key] = step.value;
      return "";
    case Step::get:
      return present ? value : "absent";
    case Step::add:
      return model[step.key] = std::to_string((present ? std::stoll(value) : 0) + std::stoll(step.value));
    case Step::compare_set:
      return value == step.expected ? "swapped " + (model[step.key] = step.value) : "kept " + value;
    case Step::append:
      model[step.key] += step.value;
      return "";
    case Step::erase:
      model.erase(step.key);
      [[fallthrough]];
    default:
      return present ? "present" : "absent";
  }
}

/// Searches for an order of all the steps that keeps to real time and gives each its result.
inline bool is_linearizable(const History& history) {
  using Position = std::pair<std::vector<std::size_t>, Model>;  // How far each thread has come, and the keys.
  std::set<Position> seen;
  std::vector<Position> open{{std::vector<std::size_t>(history.size()), {}}};
  while (!open.empty()) {
    const Position position = std::move(open.back());
    open.pop_back();
    std::map<std::size_t, const Step*> next;
    for (std::size_t thread = 0; thread < history.size(); ++thread) {
      if (position.first[thread] < history[thread].size())
        next[thread] = &history[thread][position.first[thread]];
    }
    if (next.empty()) return true;
    for (const auto& [thread, step] : next) {
      bool may_be_first = true;
      for (const auto& rival : next) may_be_first = may_be_first && rival.second->ended > step->began;
      Position after = position;
      ++after.first[thread];
      if (may_be_first && perform(*step, after.second) == step->result && seen.insert(after).second) {
        open.push_back(std::move(after));
      }
    }
  }
  return false;
}

}  // namespace rollcall::test
