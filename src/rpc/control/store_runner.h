#pragma once

#include <rollcall/store.h>

#include <memory>
#include <stop_token>

#include "base/mutex.h"
#include "membership/events.h"
#include "rendezvous/opened_store.h"

namespace rollcall::detail {

/// Carries out the membership machine's requests to the job's store. Safe for any thread.
class StoreRunner {
 public:
  /// `lifetime` ends the calls on every connection that this object makes. `dial_master` is as in
  /// OpenedStore.
  StoreRunner(std::shared_ptr<Store> store, std::stop_token lifetime, StoreDial dial_master = {});

  /// Blocks, and turns every failure into a result. `stop` ends a wait.
  StoreResult run(const StoreCall& call, const std::stop_token& stop);

 private:
  Store::Values dispatch(const StoreCall& call, const std::stop_token& stop);
  std::shared_ptr<Store> reconnect(Duration timeout) const;

  const std::shared_ptr<Store> original_;  // It may hold the store's server, so it outlives its connection.
  const StoreDial dial_master_;
  const std::stop_token lifetime_;
  Mutex mutex_;
  std::shared_ptr<Store> current_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
