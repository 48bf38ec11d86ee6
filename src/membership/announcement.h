#pragma once

#include <string>

#include "membership/store_client.h"

// Rank 0's record under JobKeys::kMaster, which tells the other workers which generation to join.
namespace rollcall::detail {

/// Marks the announcement as ended, unless another job's has replaced it. The key stays, because a store has
/// no way to delete a key only if it is unchanged, and a rank 0 that was frozen would delete its successor's.
inline Procedure<> withdraw_announcement(StoreClient& store, Member record) {
  const std::string announced = record.encode();
  record.has_ended = true;
  co_await store.compare_set(JobKeys::kMaster, announced, record.encode());
}

}  // namespace rollcall::detail
