#pragma once

#include <rollcall/store.h>

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "base/wait.h"
#include "rpc/exec/activity.h"
#include "rpc/job/keys.h"
#include "rpc/job/liveness.h"
#include "rpc/job/records.h"

namespace rollcall::detail {

/// A job's barriers and its way out, as one numbered series of rounds: each worker sets a key, and rank 0
/// waits for the keys of all that are alive and sets the release. No wait has a time limit. One thread at a
/// time. A failure of the store is thrown as it comes.
class Rounds {
 public:
  /// All of it must outlive the rounds.
  struct Job {
    Store& store;
    const Roster& roster;
    int rank;  ///< This worker's.
    Losses& losses;
    Liveness& liveness;
    WaitList* waits = nullptr;
  };

  /// Once `abandoned` stops, every wait throws not_initialized.
  Rounds(const Job& job, const std::string& generation, std::stop_token abandoned = {});

  /// Throws worker_lost, or `unavailable` if a worker is leaving instead.
  void barrier();

  /// For another thread to find out whether the next barrier has opened. A store that fails says no.
  std::string next_release_key() const { return keys_.release(round_); }
  static bool lets_pass(Store& store, const std::string& release_key);

  /// The two steps of leaving, which go on without lost workers. They throw worker_lost only if rank 0 or
  /// this worker is lost. The first returns once every worker has entered it.
  void gather_leavers();

  /// Returns once no worker has any activity left; on rank 0, once the others are also done with the store.
  /// Results that nobody wants get rank 0's `patience` once nothing else is left. Returns the losses that
  /// rank 0 had declared by then.
  std::vector<Loss> drain_and_depart(Activity& activity, Duration patience = forever);

 private:
  enum class Purpose { barrier, gathering, draining };

  Release run_round(Purpose purpose, Arrival own = {});
  Release lead_round(Purpose purpose, Arrival own);
  Release follow_round(Purpose purpose, const Arrival& own);
  bool may_depart(const Arrival& sum, std::size_t losses);
  void dismiss_others();

  /// Repeats `attempt`, which gets a time limit and a stop token, until it returns true. In between it throws
  /// if the wait has become pointless, and now and then logs what `describe_awaited` returns.
  template <class Attempt, class Describe>
  void persist(Purpose purpose, Attempt attempt, Describe describe_awaited);
  void check_losses(Purpose purpose) const;
  std::vector<int> living_followers() const;
  RankKeys arrival_keys() const;
  std::string describe_ranks(const std::vector<int>& ranks) const;

  const Job job_;
  const JobKeys keys_;
  const std::stop_token abandoned_;
  std::uint64_t round_ = 0;
  bool has_arrived_ = false;  // At round_, which a loss then interrupted.

  // Rank 0's: the sum of the activity in the last round of draining, and how many workers were lost by then.
  std::optional<std::pair<std::uint64_t, std::size_t>> last_count_;
  Duration patience_{};
  TimePoint give_up_at_ = kNever;  // On the results that nobody wants, unless the count changes first.
};

}  // namespace rollcall::detail
