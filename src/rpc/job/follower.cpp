#include "rpc/job/follower.h"

#include <algorithm>
#include <thread>

#include "rpc/job/keys.h"
#include "rpc/job/verdicts.h"

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeToAnswer{2};

// The store has failed already, perhaps after a whole peer_timeout of silence, so this is only a last look.
constexpr Duration kTimeToAnswerWithoutStore{0.5};

// One try at a generation that another process announced, and that may turn out to be stale. Each step
// returns nothing in that case. A verdict is written only for a rank 0 that answers, so one that appears
// while this worker waits can be believed, and one that was there before only if rank 0 still answers.
class Candidate {
 public:
  Candidate(const JoinRequest& request, Member master)
      : request_(request), store_(request.store), self_(request.self), master_(std::move(master)) {}

  std::optional<Joined> run(JoinProgress& progress) {
    if (const auto earlier = peek(store_, keys_.outcome())) return accept(*earlier, false);
    if (const auto disagreement = find_disagreement(master_, self_)) return object(*disagreement);
    if (self_.info.rank == 0) return object(rank_conflict(master_, self_));
    request_.liveness.enter_generation(master_.generation);
    const std::string record = self_.encode();
    const std::string holder = store_.compare_set(keys_.member(self_.info.rank), "", record).value;
    if (holder != record) return object(rank_conflict(Member::decode(holder), self_));
    try {
      return await_outcome(progress);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::unavailable && request_.master_hosts_store &&
          !master_answers(kTimeToAnswerWithoutStore)) {
        throw lost_while_joining(master_, error.what());
      }
      throw;
    }
  }

 private:
  bool master_answers(Duration patience = kTimeToAnswer) {
    return request_.liveness.answers(master_, patience);
  }

  std::optional<Joined> await_outcome(JoinProgress& progress) {
    Losses losses;
    const std::stop_token stop = losses.next_change();
    const WatchScope watching(request_.liveness);
    const bool near_master = self_.info.rank <= kWatchFanOut;  // These few look out for all.
    if (near_master) {
      request_.liveness.watch(master_.info, false, [&](const std::string& reason) {
        losses.add({0, reason});
      });
    }
    std::string outcome;
    // Not one get: if its time ran out just as the table came, a proxy would fetch a copy for this worker
    // alone.
    const auto fetch = [&] {
      store_.wait({keys_.outcome()}, progress.time_to_wait(), stop);
      outcome = store_.get(keys_.outcome(), kFetchTimeout, stop);
    };
    while (!wait_a_while(stop, fetch)) {
      if (const auto loss = losses.find(0)) {
        const Error lost = lost_while_joining(master_, loss->reason);
        if (request_.master_hosts_store) throw Error(lost);
        return propose(lost);
      }
      if (progress.is_over()) {
        const std::vector<int> missing = find_missing();
        if (!missing.empty()) return object(join_timeout(request_, missing));
        // All are here, so the table is on its way.
        if (!wait_a_while({}, [&] { store_.wait({keys_.outcome()}, 1s); })) return std::nullopt;
        continue;
      }
      const std::optional<std::string> announced = peek(store_, JobKeys::kMaster);
      if (!announced || Member::decode(*announced).generation != master_.generation) return std::nullopt;
      progress.log_if_due([&] {
        if (!near_master) return std::vector<int>();
        if (!master_answers()) return std::vector<int>{0};
        return may_list_the_absent(self_.info.rank, self_.world_size) ? find_missing() : std::vector<int>();
      });
    }
    return accept(outcome, true);
  }

  std::vector<int> find_missing() {
    return RankKeys(ranks_after_master(self_.world_size), [&](int rank) { return keys_.member(rank); })
        .missing_from(store_);
  }

  std::optional<Joined> object(const Error& objection) {
    if (!master_answers()) return std::nullopt;
    return propose(objection);
  }

  std::optional<Joined> propose(const Error& verdict) {
    return accept(store_.compare_set(keys_.outcome(), "", Outcome{.failure = verdict}.encode()).value, true);
  }

  std::optional<Joined> accept(const std::string& bytes, bool is_fresh) {
    Outcome outcome = Outcome::decode(bytes);
    if (outcome.failure) {
      const std::string process = concat(self_.host_id, '/', self_.pid);
      const std::string told = keys_.done(self_.info.rank);
      // A process that has had this verdict and tries again is looking for the next generation.
      if (!is_fresh && (peek(store_, told) == process || !master_answers())) return std::nullopt;
      try {
        store_.set(told, process);
      } catch (const Error& error) {
        log_debug("could not acknowledge the verdict: ", error.what());
      }
      throw Error(*outcome.failure);
    }
    if (outcome.chunks == 0) return std::nullopt;
    for (std::size_t index = 1; index < outcome.chunks; ++index) {
      const auto fetch = [&] { outcome.first_chunk += store_.get(keys_.chunk(index), kFetchTimeout); };
      if (!wait_a_while({}, fetch)) return std::nullopt;
    }
    if (table_holds(outcome.first_chunk, self_))
      return Joined{master_.generation, std::move(outcome.first_chunk)};
    if (!master_answers()) return std::nullopt;
    const std::optional<std::string> holder = peek(store_, keys_.member(self_.info.rank));
    throw join_conflict(
        concat(self_.describe(), " came after all ", master_.world_size, " workers had joined, ",
               (holder ? Member::decode(*holder) : master_).describe(),
               " among them; a second job on one store needs a run_id of its own"),
        self_);
  }

  const JoinRequest& request_;
  Store& store_;
  const Member& self_;
  const Member master_;
  const JobKeys keys_{master_.generation};
};

}  // namespace

void challenge_rival(const JoinRequest& request, const Member& rival) {
  JoinProgress progress(request);
  Candidate(request, rival).run(progress);
}

Joined follow_master(const JoinRequest& request) {
  JoinProgress progress(request);
  // Only a stale generation makes this go round, and nothing in it will say when it has been replaced.
  for (Clock::duration pause = 5ms;; pause = std::min<Clock::duration>(2 * pause, 250ms)) {
    std::string announced;
    if (wait_a_while({}, [&] { announced = request.store.get(JobKeys::kMaster, progress.time_to_wait()); })) {
      if (auto joined = Candidate(request, Member::decode(announced)).run(progress))
        return std::move(*joined);
    }
    if (progress.is_over()) throw join_timeout(request, {0});
    progress.log_if_due([] { return std::vector<int>{0}; });
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace rollcall::detail
