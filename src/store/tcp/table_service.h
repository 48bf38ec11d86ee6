#pragma once

#include "store/c10d/service.h"
#include "store/core/key_table.h"
#include "store/tcp/request_session.h"

namespace rollcall::detail {

/// The service that holds the keys itself.
class TableService final : public StoreService {
 public:
  explicit TableService(const StoreLimits& limits) : limits_(limits) {}

  std::unique_ptr<StoreSession> open(SessionOutput& sink) override;
  std::unique_ptr<StoreSession> open_c10d(SessionOutput& sink) override { return c10d_.open(sink); }

 private:
  class Session;

  const StoreLimits limits_;

  // Holds the keys as PyTorch's clients send them: a user's key has a slash in front.
  KeyTable table_;
  C10dService c10d_{table_, limits_, stats};
};

}  // namespace rollcall::detail
