#pragma once

#include <deque>
#include <map>

#include "store/core/key_table.h"
#include "store/core/session.h"

namespace rollcall::detail {

/// Serves PyTorch's clients from a table, and keeps the queues and barriers that only they have.
class C10dService {
 public:
  C10dService(KeyTable& table, const StoreLimits& limits, StoreStats& stats)
      : table_(table), limits_(limits), stats_(stats) {}

  std::unique_ptr<StoreSession> open(SessionOutput& sink);

 private:
  class Session;
  using BarrierWaiters = std::multimap<std::string, Session*>;

  KeyTable& table_;
  const StoreLimits limits_;
  StoreStats& stats_;
  std::map<std::string, std::deque<SharedBytes>> queues_;  // None is empty.
  BarrierWaiters barrier_waiters_;
};

}  // namespace rollcall::detail
