#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "rpc/calls/call.h"

// How a callee shares max_queued_bytes among its callers.
namespace rollcall::detail {

/// One worker's room for arguments that wait. Safe for any thread.
struct QueueBudget {
  const std::int64_t limit;
  std::atomic<std::int64_t> charged{0};
  std::atomic<std::int64_t> sessions{0};
};

/// The credit of one size class on one connection. Its owner locks it.
///
/// The worker's budget is charged for the calls that are queued, and for the credit that the caller has not
/// used yet. The charge is settled only now and then, so that a call writes to no memory that connections
/// share. Any credit at all lets one call of any size through, so the budget can be exceeded by one call for
/// each account.
class CreditAccount {
 public:
  explicit CreditAccount(std::int64_t largest_balance) : largest_balance_(largest_balance) {}

  void note_arrival(std::int64_t credit) {
    balance_ -= credit;
    queued_ += credit;
    until_settling_ -= credit;
  }
  void note_departure(std::int64_t credit) {
    queued_ -= credit;
    until_settling_ -= credit;
  }

  bool has_credit() const { return balance_ > 0; }
  bool is_in_use() const { return charged_ != 0 || balance_ <= 0; }
  bool needs_settling() const { return until_settling_ <= 0; }

  /// Returns the credit to grant, which may be none. A caller with nothing queued always gets some, or a full
  /// queue could wait for ever for a call that cannot come.
  std::uint64_t settle(QueueBudget& budget) {
    charge(budget, held());
    const std::int64_t share =
        (budget.limit - budget.charged) / (4 * std::max<std::int64_t>(budget.sessions, 1));
    const std::int64_t wanted = std::clamp<std::int64_t>(share, queued_ == 0 ? 1 : 0, largest_balance_);
    const std::int64_t granted = wanted > 0 && balance_ <= wanted / 2 ? wanted - balance_ : 0;
    balance_ += granted;
    until_settling_ = std::max<std::int64_t>(balance_ / 2, 1);
    charge(budget, held());
    return granted;
  }

  void close(QueueBudget& budget) { charge(budget, 0); }

 private:
  std::int64_t held() const { return queued_ + std::max<std::int64_t>(balance_, 0); }
  void charge(QueueBudget& budget, std::int64_t amount) {
    budget.charged += amount - std::exchange(charged_, amount);
  }

  const std::int64_t largest_balance_;
  std::int64_t balance_ = kFirstCredit;  // Granted, less what has arrived.
  std::int64_t until_settling_ = 1;      // Counts down by the credit of each call that arrives or leaves.
  std::int64_t queued_ = 0;
  std::int64_t charged_ = 0;
};

}  // namespace rollcall::detail
