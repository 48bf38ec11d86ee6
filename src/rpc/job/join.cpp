#include "rpc/job/join.h"

#include <algorithm>
#include <iterator>
#include <thread>
#include <unordered_map>

#include "base/log.h"
#include "base/system.h"
#include "rpc/job/keys.h"

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kProgressInterval = 10s;
constexpr auto kTimeToServeAVerdict = 5s;
constexpr std::size_t kLargestChunk = std::size_t{512} << 10;

Error join_conflict(const std::string& problem, const Member& culprit) {
  return {ErrorCode::join_conflict, concat("cannot join the job: ", problem), culprit.info.name};
}

Error rank_conflict(const Member& first, const Member& second) {
  return join_conflict(concat("duplicate rank ", first.info.rank, ", claimed by both ", first.describe(),
                              " and ", second.describe(), "; give each process a rank of its own"),
                       second);
}

std::optional<Error> find_disagreement(const Member& master, const Member& other) {
  if (master.protocol != other.protocol) {
    return join_conflict(
        concat(master.describe(), " speaks protocol version ", master.protocol, " and ", other.describe(),
               " version ", other.protocol, "; use one release of rollcall"),
        other);
  }
  if (master.world_size != other.world_size) {
    return join_conflict(concat(master.describe(), " has world size ", master.world_size, " and ",
                                other.describe(), " has world size ", other.world_size),
                         other);
  }
  return std::nullopt;
}

Error lost_while_joining(const Member& member, const std::string& reason) {
  return {ErrorCode::worker_lost, concat("worker ", member.describe(), " was lost while joining: ", reason),
          member.info.name};
}

Error join_timeout(const JoinRequest& request, const std::vector<int>& missing) {
  return {ErrorCode::timeout, concat("cannot join the job: ", format_ranks(missing), " of ",
                                     request.self.world_size, " did not arrive within ", request.timeout,
                                     "; start the rest, or raise ROLLCALL_JOIN_TIMEOUT")};
}

// Tells when the next progress line is due.
class JoinProgress {
 public:
  explicit JoinProgress(const JoinRequest& request) : request_(request) {}

  Duration time_to_wait() const { return timeout_until(std::min(next_line_, request_.deadline)); }
  bool is_over() const { return Clock::now() >= request_.deadline; }

  template <class FindMissing>
  void log_if_due(FindMissing find_missing) {
    if (Clock::now() < next_line_) return;
    next_line_ = Clock::now() + kProgressInterval;
    const std::vector<int> missing = find_missing();
    if (missing.empty()) return;
    log_warn("rank ", request_.self.info.rank, " is waiting for ", format_ranks(missing), " of ",
             request_.self.world_size, " to join");
  }

 private:
  const JoinRequest& request_;
  TimePoint next_line_ = Clock::now() + kProgressInterval;
};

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
      if (error.code() == ErrorCode::unavailable && request_.master_hosts_store && !master_answers()) {
        throw lost_while_joining(master_, error.what());
      }
      throw;
    }
  }

 private:
  bool master_answers() { return request_.liveness.answers(master_); }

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
    while (
        !wait_a_while(stop, [&] { outcome = store_.get(keys_.outcome(), progress.time_to_wait(), stop); })) {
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
        return master_answers() ? find_missing() : std::vector<int>{0};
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
      const auto fetch = [&] { outcome.first_chunk += store_.get(keys_.chunk(index), kProgressInterval); };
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

// Rank 0's side.
class Registrar {
 public:
  explicit Registrar(const JoinRequest& request) : request_(request), store_(request.store) {
    members_[0] = request.self;
    members_[0].generation = generation_;
    ranks_by_name_.emplace(members_[0].info.name, 0);
  }

  Joined run() {
    announce();
    const std::optional<Error> failure = gather();
    const std::string table = failure ? "" : encode_table(members_);
    const Outcome proposal = failure ? Outcome{.failure = failure} : write_chunks(table);
    const CompareSetResult result = store_.compare_set(keys_.outcome(), "", proposal.encode());
    if (result.swapped && !failure) {
      delete_stale_keys();
      return {generation_, table};
    }
    const std::optional<Error> verdict = Outcome::decode(result.value).failure;
    if (!verdict)
      throw join_conflict(concat("another rank 0 has replaced ", members_[0].describe()), members_[0]);
    serve_verdict(*verdict);
    throw Error(*verdict);
  }

 private:
  void announce() {
    request_.liveness.enter_generation(generation_);
    for (;;) {
      const std::optional<std::string> previous = peek(store_, JobKeys::kMaster);
      const std::optional<Member> rival = previous ? std::optional(Member::decode(*previous)) : std::nullopt;
      // This throws if the rival is alive, and has not given up already.
      if (rival) Candidate(request_, *rival).run(progress_);
      if (!store_.compare_set(JobKeys::kMaster, previous.value_or(""), members_[0].encode()).swapped)
        continue;
      if (rival) store_.compare_set(JobKeys(rival->generation).outcome(), "", Outcome().encode());
      return;
    }
  }

  RankKeys member_keys(std::vector<int> ranks) const {
    return {std::move(ranks), [this](int rank) { return keys_.member(rank); }};
  }

  // Returns once all have arrived, somebody else has written the outcome, or there is a failure to announce.
  std::optional<Error> gather() {
    // A store cannot wait for any one of several keys, so rank 0 alone looks up at intervals.
    const Duration interval = std::max<Duration>(100ms, members_.size() * 50us);
    const std::stop_token stop = losses_.next_change();
    const WatchScope watching(request_.liveness);
    std::vector<int> unwatched;
    for (RankKeys awaited = member_keys(ranks_after_master(request_.self.world_size));;) {
      const bool complete = wait_a_while(stop, [&] { store_.wait(awaited.keys(), interval, stop); });
      std::vector<int> missing = complete ? std::vector<int>() : awaited.missing_from(store_);
      std::vector<int> arrived;
      std::ranges::set_difference(awaited.ranks(), missing, std::back_inserter(arrived));
      if (auto conflict = admit(arrived)) return conflict;
      if (const auto lost = losses_.all(); !lost.empty()) {
        return lost_while_joining(members_[lost[0].rank], lost[0].reason);
      }
      if (missing.empty()) return std::nullopt;
      if (progress_.is_over() || store_.check({keys_.outcome()})) return join_timeout(request_, missing);
      progress_.log_if_due([&] { return missing; });
      // While workers stream in, the watch that follows the table will soon cover them more cheaply.
      unwatched.insert(unwatched.end(), arrived.begin(), arrived.end());
      if (arrived.empty()) watch(std::exchange(unwatched, {}));
      awaited = member_keys(std::move(missing));
    }
  }

  std::optional<Error> admit(const std::vector<int>& ranks) {
    const Store::Values records = store_.multi_get(member_keys(ranks).keys(), kProgressInterval);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const Member& member = members_[ranks[i]] = Member::decode(records[i]);
      if (auto disagreement = find_disagreement(members_[0], member)) return disagreement;
      const auto [holder, is_new] = ranks_by_name_.emplace(member.info.name, ranks[i]);
      if (is_new) continue;
      return join_conflict(concat("duplicate name ", quote(member.info.name), ", taken by both ",
                                  members_[holder->second].describe(), " and ", member.describe(),
                                  "; give each worker a name of its own"),
                           member);
    }
    return std::nullopt;
  }

  void watch(const std::vector<int>& ranks) {
    for (const int rank : ranks) {
      request_.liveness.watch(members_[rank].info, true, [this, rank](const std::string& reason) {
        losses_.add({rank, reason});
      });
    }
  }

  Outcome write_chunks(const std::string& table) {
    const std::size_t size = std::min(kLargestChunk, store_.limits().value_bytes / 2);
    Outcome outcome{.first_chunk = table.substr(0, size), .chunks = 1};
    for (; outcome.chunks * size < table.size(); ++outcome.chunks) {
      store_.set(keys_.chunk(outcome.chunks), table.substr(outcome.chunks * size, size));
    }
    return outcome;
  }

  void delete_stale_keys() {
    Store::Keys stale = store_.list_keys(JobKeys::kRoot);
    std::erase_if(stale, [&](const std::string& key) {
      return key.starts_with(keys_.prefix()) || key == JobKeys::kMaster;
    });
    store_.delete_keys(stale);
  }

  // Stays until the others have read the verdict. After a conflict, that includes those still to come.
  void serve_verdict(const Error& verdict) {
    try {
      std::vector<int> readers = ranks_after_master(request_.self.world_size);
      if (verdict.code() != ErrorCode::join_conflict) {
        const std::vector<int> absent = member_keys(readers).missing_from(store_);
        std::erase_if(readers, [&](int rank) {
          return std::ranges::binary_search(absent, rank) || losses_.contains(rank);
        });
      }
      const RankKeys told(readers, [this](int rank) { return keys_.done(rank); });
      const Duration patience = verdict.code() == ErrorCode::join_conflict ? kTimeToServeAVerdict : 500ms;
      wait_a_while({}, [&] { store_.wait(told.keys(), patience); });
    } catch (const Error& error) {
      log_debug("could not serve the verdict: ", error.what());
    }
  }

  const JoinRequest& request_;
  Store& store_;
  const std::string generation_ = to_hex(random_bytes(8));
  const JobKeys keys_{generation_};
  JoinProgress progress_{request_};
  std::vector<Member> members_{static_cast<std::size_t>(request_.self.world_size)};
  std::unordered_map<std::string, int> ranks_by_name_;
  Losses losses_;
};

}  // namespace

Joined join_job(const JoinRequest& request) {
  return request.self.info.rank == 0 ? Registrar(request).run() : follow_master(request);
}

}  // namespace rollcall::detail
