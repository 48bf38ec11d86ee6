#pragma once

#include <rollcall/error.h>

#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "membership/view.h"

namespace rollcall::detail {

/// The workers that are lost, which is final. Safe for any thread.
class Losses {
 public:
  /// `on_loss` runs once for each, on the thread that adds it, before waiters are woken.
  explicit Losses(std::function<void(const Loss&)> on_loss = {}) : on_loss_(std::move(on_loss)) {}

  void add(const Loss& loss);

  std::optional<Loss> find(int rank) const;
  bool contains(int rank) const { return find(rank).has_value(); }

  /// In the order in which they became known.
  std::vector<Loss> all() const;

  /// Stops at the next loss. Take it before looking, and no loss is missed.
  std::stop_token next_change() const;

 private:
  const std::function<void(const Loss&)> on_loss_;
  mutable std::mutex mutex_;  // Guards the two below.
  std::vector<Loss> losses_;
  std::stop_source change_;
};

/// worker_lost, naming the first of the losses and listing the others.
Error lost_error(const Roster& roster, const std::vector<Loss>& losses);

}  // namespace rollcall::detail
