#pragma once

#include <optional>
#include <string>
#include <vector>

#include "membership/job_state.h"

namespace rollcall::detail {

/// The store as the protocol uses it. When the connection breaks, it reconnects, makes sure that it has
/// reached the same store, and repeats the request. So a caller sees only a failure that is final.
///
/// A job that can elect outlives an outage of the store, so there it never stops redialling. Once it would
/// have given the store up, the machine's own requests fail, and rejoin_timeout later the application's too,
/// until the store is back.
///
/// Every member throws that failure, or `cancelled` once the job is over. A member that takes a condition
/// returns false or nothing as soon as that holds.
class StoreClient {
 public:
  using Strings = std::vector<std::string>;

  StoreClient(Scheduler& scheduler, JobState& job) : scheduler_(scheduler), job_(job) {}

  /// Starts afresh, on a store that has just been opened.
  void reset();

  /// Names a key of this job, by which the same store is known again. Until there is one, a broken connection
  /// is final: nothing has been written that starting over would lose.
  void recognise_by(std::string key) { known_key_ = std::move(key); }

  /// Makes the next break final, for requests that are not worth waiting for.
  void stop_reconnecting() { known_key_.clear(); }

  /// Gives the store up, unless that has happened.
  void fail(const Error& error) {
    if (!failure_) failure_ = error;
  }

  /// For a job that can elect. A store that takes connections but no writes, as a full one does, is as good
  /// as lost, and reconnecting does not end that outage.
  void note_unusable(const Error& cause);
  void note_usable();

  /// Set once the application's requests fail.
  const std::optional<Error>& failure() const { return failure_; }

  Procedure<> set(std::string key, std::string value);
  Procedure<bool> arrive(std::string key, std::string value, Condition stop);
  Procedure<std::optional<std::string>> get(std::string key, TimePoint deadline, Condition stop = {});
  Procedure<std::optional<Strings>> get_all(Strings keys, TimePoint deadline, Condition stop = {});
  Procedure<bool> wait(Strings keys, TimePoint deadline, Condition stop = {});

  /// The key's value, if it has one now.
  Procedure<std::optional<std::string>> peek(std::string key);
  Procedure<bool> has(std::string key);

  /// The ranks whose keys are not in the store.
  Procedure<std::vector<int>> find_missing(const RankKeys& keys);

  /// Returns what is stored afterwards. Judge success by that: the reply to an earlier try may have been
  /// lost.
  Procedure<std::string> compare_set(std::string key, std::string expected, std::string desired);

  Procedure<> erase(Strings keys);

  /// For tidiness: it never throws.
  Procedure<> try_to_erase(Strings keys);

  /// Older versions of PyTorch's server hang up on this request, so a failure here is not the store's.
  Procedure<std::optional<Strings>> try_to_list(std::string prefix);

 private:
  Procedure<std::optional<Strings>> run(StoreCall::Kind kind, Strings keys, Strings values = {},
                                        TimePoint deadline = kNever, Condition stop = {});
  Procedure<StoreResult> try_once(StoreCall call, Condition stop);
  Procedure<> reconnect(StoreResult cause);
  bool outlasts_outage(const Error& cause);
  void end_outage();
  Procedure<StoreResult> dial_and_recognise();

  Scheduler& scheduler_;
  JobState& job_;
  std::string known_key_;
  std::optional<Error> failure_;
  std::optional<Error> outage_;  // Set while a job that can elect has lost the store.
  TimePoint outage_start_{};
  bool is_unusable_ = false;
  bool is_reconnecting_ = false;
  std::uint64_t connection_ = 0;  // Counts the breaks, so that several requests that fail in one cause one.
};

/// The error itself if it is the library's, and otherwise `unavailable`.
Error as_store_failure(const std::exception& error);

}  // namespace rollcall::detail
