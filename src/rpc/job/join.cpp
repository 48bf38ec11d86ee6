#include "rpc/job/join.h"

#include <algorithm>
#include <iterator>
#include <thread>
#include <unordered_map>

#include "base/system.h"
#include "rpc/job/follower.h"
#include "rpc/job/keys.h"
#include "rpc/job/verdicts.h"

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeToServeAVerdict = 5s;

// After a conflict, the world size does not tell how many processes are about to arrive.
constexpr auto kTimeForUncountedArrivals = 1s;
constexpr std::size_t kLargestChunk = std::size_t{512} << 10;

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
      if (rival) challenge(*rival);
      if (!store_.compare_set(JobKeys::kMaster, previous.value_or(""), members_[0].encode()).swapped)
        continue;
      if (rival) store_.compare_set(JobKeys(rival->generation).outcome(), "", Outcome().encode());
      return;
    }
  }

  void challenge(const Member& rival) {
    try {
      challenge_rival(request_, rival);
    } catch (const Error& error) {
      // The rival serves the verdict, but the store that holds it may be this process's.
      if (error.code() == ErrorCode::join_conflict && request_.hosts_store) {
        std::this_thread::sleep_for(kTimeForUncountedArrivals);
      }
      throw;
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
    const Store::Values records = store_.multi_get(member_keys(ranks).keys(), kFetchTimeout);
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

  // Only tidiness, and older versions of PyTorch's server cannot list keys.
  void delete_stale_keys() try {
    Store::Keys stale = store_.list_keys(JobKeys::kRoot);
    std::erase_if(stale, [&](const std::string& key) {
      return key.starts_with(keys_.prefix()) || key == JobKeys::kMaster;
    });
    store_.delete_keys(stale);
  } catch (const Error& error) {
    log_debug("could not delete the keys of earlier jobs: ", error.what());
  }

  // Stays until the others have read the verdict. After a conflict, that includes those still to come.
  void serve_verdict(const Error& verdict) {
    const bool is_conflict = verdict.code() == ErrorCode::join_conflict;
    const TimePoint start = Clock::now();
    try {
      std::vector<int> readers = ranks_after_master(request_.self.world_size);
      if (!is_conflict) {
        const std::vector<int> absent = member_keys(readers).missing_from(store_);
        std::erase_if(readers, [&](int rank) {
          return std::ranges::binary_search(absent, rank) || losses_.contains(rank);
        });
      }
      const RankKeys told(readers, [this](int rank) { return keys_.done(rank); });
      const Duration patience = is_conflict ? kTimeToServeAVerdict : 500ms;
      wait_a_while({}, [&] { store_.wait(told.keys(), patience); });
      if (is_conflict) std::this_thread::sleep_until(start + kTimeForUncountedArrivals);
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
