// Rank 0's part of joining.
#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "base/text.h"
#include "membership/admission.h"
#include "membership/announcement.h"
#include "membership/timings.h"

namespace rollcall::detail {
namespace {

class Founding {
 public:
  Founding(Admission& admission, std::string generation)
      : admission_(admission), generation_(std::move(generation)) {
    members_[0] = admission.self();
    members_[0].generation = generation_;
    members_[0].hosts_store = admission.request.hosts_store;
    ranks_by_name_.emplace(members_[0].info.name, 0);
  }

  Procedure<> run() {
    co_await announce();
    if (admission_.job.has_joined()) co_return;
    co_await admission_.log.create(keys_);
    store_.recognise_by(keys_.head());
    Outcome proposal;
    proposal.failure = co_await gather();
    const std::vector<Loss> gone = admission_.detector.gone();
    admission_.detector.stop();
    const std::string table = proposal.failure ? "" : encode_table(members_);
    if (!proposal.failure) proposal = co_await write_chunks(table);
    const std::string proposed = proposal.encode();
    const std::string stored = co_await store_.compare_set(keys_.outcome(), std::string(), proposed);
    if (stored == proposed && !proposal.failure) {
      admission_.job.install_table(members_[0], table);
      admission_.start_running();
      co_return co_await delete_stale_keys();
    }
    const std::optional<Error> failure = Outcome::decode(stored).failure;
    if (!failure) throw replaced_error();
    co_await serve_failure(*failure, gone);
    throw Error(*failure);
  }

 private:
  Error replaced_error() const {
    return join_conflict(concat("another rank 0 has replaced ", members_[0].describe()), members_[0]);
  }

  Procedure<> announce() {
    const effect::EnterGeneration entry{generation_, {0, 0}};
    scheduler_.emit(entry);
    const std::string own = members_[0].encode();
    std::optional<Member> rival;
    for (std::string stored; stored != own;) {
      const auto previous = co_await store_.peek(JobKeys::kMaster);
      rival = previous ? std::optional(Member::decode(*previous)) : std::nullopt;
      if (rival && rival->has_ended) rival.reset();
      // With this process's own nonce, it is from an earlier try.
      if (rival && rival->nonce != members_[0].nonce) {
        co_await await_end_of_rival(admission_, *rival);
        if (admission_.job.has_joined()) co_return;
        scheduler_.emit(entry);  // This process may have applied to the rival.
      }
      stored = co_await store_.compare_set(JobKeys::kMaster, previous.value_or(""), own);
    }
    if (!rival) co_return;
    // The first wakes the workers that wait in the rival's generation. The second fences the rival off.
    const JobKeys rivals(rival->generation);
    co_await store_.compare_set(rivals.outcome(), std::string(), Outcome().encode());
    StoreClient::Strings head{rivals.head()};
    co_await store_.erase(std::move(head));
  }

  RankKeys member_keys(std::vector<int> ranks) const {
    return {std::move(ranks), [this](int rank) { return keys_.member(rank); }};
  }

  // Ends once all have arrived, somebody else has written the outcome, or there is a failure to announce.
  Procedure<std::optional<Error>> gather() {
    using namespace membership;
    const Duration interval =
        std::max<Duration>(kShortestArrivalInterval, members_.size() * kArrivalIntervalPerWorker);
    const std::vector<Loss>& gone = admission_.detector.gone();
    std::vector<int> unwatched;
    TimePoint advise_at = admission_.request.advice.empty() ? kNever : scheduler_.after(kTimeBeforeAdvice);
    for (RankKeys awaited = member_keys(ranks_after_master(members_[0].world_size));;) {
      const bool is_complete =
          co_await store_.wait(awaited.keys(), scheduler_.after(interval), [&] { return !gone.empty(); });
      std::vector<int> missing;
      if (!is_complete) missing = co_await store_.find_missing(awaited);
      std::vector<int> arrived;
      std::ranges::set_difference(awaited.ranks(), missing, std::back_inserter(arrived));
      std::optional<Error> conflict = co_await admit(arrived);
      if (conflict) co_return conflict;
      if (!gone.empty()) co_return lost_while_joining(members_[gone[0].rank], gone[0].reason);
      if (missing.empty()) co_return std::nullopt;
      const bool has_outcome = co_await store_.has(keys_.outcome());
      if (has_outcome || admission_.is_overdue()) co_return admission_.timeout_error(missing);
      if (admission_.reminder.is_due()) admission_.report_missing(missing);
      if (scheduler_.now() >= advise_at) {
        advise_at = kNever;
        scheduler_.log(LogLevel::warn, concat("waiting for ", format_ranks(missing), " to join; ",
                                              admission_.request.advice));
      }
      // While workers stream in, the watch tree will soon cover them more cheaply.
      unwatched.insert(unwatched.end(), arrived.begin(), arrived.end());
      if (arrived.empty()) watch(std::exchange(unwatched, {}));
      awaited = member_keys(std::move(missing));
    }
  }

  Procedure<std::optional<Error>> admit(const std::vector<int>& ranks) {
    const auto records =
        co_await store_.get_all(member_keys(ranks).keys(), scheduler_.after(membership::kFetchTimeout));
    if (!records) throw Error(ErrorCode::unavailable, "the store did not hand over the workers' records");
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const Member& member = members_[ranks[i]] = Member::decode(records->at(i));
      if (auto disagreement = find_disagreement(members_[0], member)) co_return disagreement;
      const auto [holder, is_new] = ranks_by_name_.emplace(member.info.name, ranks[i]);
      if (is_new) continue;
      co_return join_conflict(concat("duplicate name ", quote(member.info.name), ", taken by both ",
                                     members_[holder->second].describe(), " and ", member.describe(),
                                     "; give each worker a name of its own"),
                              member);
    }
    co_return std::nullopt;
  }

  void watch(const std::vector<int>& ranks) {
    for (const int rank : ranks) {
      admission_.detector.watch_without_tree(target_of_member(members_[rank], rank, generation_), true);
    }
  }

  Procedure<Outcome> write_chunks(const std::string& table) {
    const std::size_t size = admission_.job.settings.chunk_bytes();
    Outcome outcome{.first_chunk = table.substr(0, size), .chunks = 1};
    for (; outcome.chunks * size < table.size(); ++outcome.chunks) {
      co_await store_.set(keys_.chunk(outcome.chunks), table.substr(outcome.chunks * size, size));
    }
    co_return outcome;
  }

  // This is only tidiness, so a failure is left for the first barrier to report.
  Procedure<> delete_stale_keys() {
    try {
      auto stale = co_await store_.try_to_list(JobKeys::kRoot);
      if (!stale) co_return;
      std::erase_if(*stale, [&](const std::string& key) {
        return key.starts_with(keys_.prefix()) || key == JobKeys::kMaster;
      });
      if (stale->empty()) co_return;
      // Asked after listing: if this job was still the announced one then, no listed key is a successor's.
      const auto announced = co_await store_.peek(JobKeys::kMaster);
      if (announced == members_[0].encode()) co_await store_.erase(std::move(*stale));
    } catch (const Error& error) {
      scheduler_.log(LogLevel::debug, concat("could not delete the keys of earlier jobs: ", error.what()));
    }
  }

  // Stays until the others have read the failure. After a conflict, that includes those still to come.
  Procedure<> serve_failure(const Error& failure, const std::vector<Loss>& gone) {
    using namespace membership;
    const bool is_conflict = failure.code() == ErrorCode::join_conflict;
    const TimePoint earliest_end =
        is_conflict ? scheduler_.after(kTimeForUncountedArrivals) : scheduler_.now();
    const Duration patience = is_conflict ? Duration(kTimeToServeConflict) : Duration(kTimeToServeFailure);
    store_.stop_reconnecting();
    try {
      std::vector<int> readers = ranks_after_master(members_[0].world_size);
      if (!is_conflict) {
        const std::vector<int> absent = co_await store_.find_missing(member_keys(readers));
        std::erase_if(readers, [&](int rank) {
          return std::ranges::binary_search(absent, rank) || std::ranges::count(gone, rank, &Loss::rank) != 0;
        });
      }
      const RankKeys told(readers, [this](int rank) { return keys_.done(rank); });
      co_await store_.wait(told.keys(), scheduler_.after(patience));
      co_await scheduler_.until(Condition(), earliest_end);
      co_await withdraw_announcement(store_, members_[0]);
    } catch (const Error& error) {
      scheduler_.log(LogLevel::debug, concat("could not tell the others why joining failed: ", error.what()));
    }
  }

  Admission& admission_;
  Scheduler& scheduler_ = admission_.scheduler;
  StoreClient& store_ = admission_.store;
  const std::string generation_;
  const JobKeys keys_{generation_};
  std::vector<Member> members_ = std::vector<Member>(std::max(admission_.self().world_size, 1));
  std::unordered_map<std::string, int> ranks_by_name_;
};

}  // namespace

Procedure<> create_job(Admission& admission, std::string generation) {
  Founding founding(admission, std::move(generation));
  co_await founding.run();
}

}  // namespace rollcall::detail
