#include "rpc/job/rounds.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "rpc/exec/pool.h"

namespace rollcall::detail {

Rounds::Rounds(const Job& job, const std::string& generation, std::stop_token abandoned)
    : job_(job), keys_(generation), abandoned_(std::move(abandoned)) {}

void Rounds::barrier() {
  check_losses(Purpose::barrier);
  const Release release = run_round(Purpose::barrier);
  if (release.step == Release::Step::pass) return;
  check_losses(Purpose::barrier);
  const bool is_known = !release.leavers.empty() && job_.roster.has_rank(release.leavers[0]);
  throw Error(
      ErrorCode::unavailable,
      concat("the barrier cannot open: ", describe_ranks(release.leavers), " called shutdown() instead"),
      is_known ? job_.roster[release.leavers[0]].name : "");
}

bool Rounds::lets_pass(Store& store, const std::string& release_key) try {
  const std::optional<std::string> release = peek(store, release_key);
  return release && Release::decode(*release).step == Release::Step::pass;
} catch (const Error&) {
  return false;
}

void Rounds::gather_leavers() {
  check_losses(Purpose::gathering);
  while (run_round(Purpose::gathering).step != Release::Step::drain) {
  }
}

std::vector<Loss> Rounds::drain_and_depart(Activity& activity, Duration patience) {
  patience_ = patience;
  Release release;
  std::optional<BlockingWait> for_unwanted;
  while (release.step != Release::Step::depart) {
    std::optional<std::uint64_t> count;
    persist(
        Purpose::draining,
        [&](Duration limit, const std::stop_token& stop) {
          return (count = activity.wait_until_idle(deadline_after(limit), stop)).has_value();
        },
        [&] { return concat(activity.unfinished(), " of its own calls, handlers and continuations"); });
    const std::uint64_t unwanted = activity.unwanted();
    if (unwanted == 0) {
      for_unwanted.reset();
    } else {
      const std::string text =
          concat("in shutdown() for the results of ", unwanted, " calls that nobody wants any more");
      if (!for_unwanted) for_unwanted.emplace(Awaited{"shutdown", text}, job_.waits);
      for_unwanted->log_if_due([&]() -> const std::string& { return text; });
      std::this_thread::sleep_for(std::chrono::milliseconds(50));  // Paces the rounds.
    }
    release = run_round(Purpose::draining, {.activity = *count, .unwanted = unwanted});
  }
  try {
    if (job_.rank == 0) {
      dismiss_others();
    } else {
      job_.liveness.end_watches();
      job_.store.set(keys_.done(job_.rank), "");
    }
  } catch (const Error& error) {
    log_debug("after the last barrier: ", error.what());
  }
  return release.losses;
}

Release Rounds::run_round(Purpose purpose, Arrival own) {
  own.leaving = purpose != Purpose::barrier;
  Release release = job_.rank == 0 ? lead_round(purpose, own) : follow_round(purpose, own);
  ++round_;
  std::erase_if(release.losses, [this](const Loss& loss) { return !job_.roster.has_rank(loss.rank); });
  for (const Loss& loss : release.losses) job_.losses.add(loss);
  if (job_.losses.contains(job_.rank)) check_losses(purpose);
  return release;
}

Release Rounds::follow_round(Purpose purpose, const Arrival& own) {
  const std::string arrival = own.encode();
  std::optional<std::string> release;
  try {
    persist(
        purpose,
        [&](Duration limit, const std::stop_token& stop) {
          if (!has_arrived_) job_.store.arrive(keys_.arrival(round_, job_.rank), arrival, stop);
          has_arrived_ = true;
          return wait_a_while(stop, [&] { release = job_.store.get(keys_.release(round_), limit, stop); });
        },
        [&]() -> std::string {
          // Listing the absent costs as much as the job is large, so only a few workers do it.
          if (!may_list_the_absent(job_.rank, job_.roster.size()))
            return "the workers that rank 0's log names";
          const std::vector<int> absent = arrival_keys().missing_from(job_.store);
          return describe_ranks(absent.empty() ? std::vector<int>{0} : absent);
        });
  } catch (const Error& error) {
    // A worker that died just after passing the barrier does not undo it.
    if (error.code() != ErrorCode::worker_lost || job_.losses.contains(0)) throw;
    release = peek(job_.store, keys_.release(round_));
    if (!release) throw;
  }
  has_arrived_ = false;
  return Release::decode(*release);
}

Release Rounds::lead_round(Purpose purpose, Arrival own) {
  Release release;
  std::optional<RankKeys> awaited;
  Store::Values arrivals;
  persist(
      purpose,
      [&](Duration limit, const std::stop_token& stop) {
        release.losses = job_.losses.all();
        if (purpose == Purpose::barrier && !release.losses.empty()) return false;
        awaited = arrival_keys();
        return wait_a_while(stop, [&] { arrivals = job_.store.multi_get(awaited->keys(), limit, stop); });
      },
      [&] { return describe_ranks(arrival_keys().missing_from(job_.store)); });

  if (own.leaving) release.leavers.push_back(0);
  Arrival sum = own;
  for (std::size_t i = 0; i < arrivals.size(); ++i) {
    const Arrival arrival = Arrival::decode(arrivals[i]);
    if (arrival.leaving) release.leavers.push_back(awaited->ranks()[i]);
    sum.activity += arrival.activity;
    sum.unwanted += arrival.unwanted;
  }
  if (release.leavers.size() == arrivals.size() + 1) {
    release.leavers.clear();
    release.step = Release::Step::drain;
  } else if (!release.leavers.empty()) {
    release.step = Release::Step::mismatch;
  }
  if (purpose == Purpose::draining && may_depart(sum, release.losses.size()))
    release.step = Release::Step::depart;

  Store::Keys spent = awaited->keys();
  if (round_ > 0) spent.push_back(keys_.release(round_ - 1));
  if (release.step == Release::Step::depart) {
    // Before anybody can leave: one who has is not lost, and must not take this job for the next.
    job_.liveness.end_watches();
    job_.store.delete_key(JobKeys::kMaster);
  }
  job_.store.set(keys_.release(round_), release.encode());
  job_.store.delete_keys(spent);
  return release;
}

// Each worker was idle when it counted, so two equal sums mean that all were idle at once in between.
bool Rounds::may_depart(const Arrival& sum, std::size_t losses) {
  const std::pair count(sum.activity, losses);
  if (std::exchange(last_count_, count) == count) return sum.unwanted == 0 || Clock::now() >= give_up_at_;
  give_up_at_ = deadline_after(patience_);
  return false;
}

void Rounds::dismiss_others() {
  BlockingWait wait({"shutdown", "in shutdown() for the others to leave first"}, job_.waits);
  Losses departed;  // Dying now does no harm, so it only ends the wait.
  const WatchScope watching(job_.liveness);
  std::vector<int> awaited = living_followers();
  for (bool is_watching = false; !abandoned_.stop_requested();) {
    const std::stop_token stop = departed.next_change();
    for (const Loss& loss : departed.all()) std::erase(awaited, loss.rank);
    const RankKeys done(awaited, [this](int rank) { return keys_.done(rank); });
    const Duration limit =
        is_watching ? timeout_until(wait.next_line()) : Duration(0.2 + 1e-4 * job_.roster.size());
    if (wait_a_while(stop, [&] { job_.store.wait(done.keys(), limit, stop); })) break;
    awaited = done.missing_from(job_.store);
    if (std::exchange(is_watching, true)) {
      wait.log_if_due(
          [&] { return concat("in shutdown() for ", describe_ranks(awaited), " to leave first"); });
      continue;
    }
    for (const int rank : awaited) {
      job_.liveness.watch(job_.roster[rank], true, [&departed, rank](const std::string& reason) {
        departed.add({rank, reason});
      });
    }
  }
  job_.store.delete_keys(job_.store.list_keys(keys_.prefix()));
}

template <class Attempt, class Describe>
void Rounds::persist(Purpose purpose, Attempt attempt, Describe describe_awaited) {
  const bool is_barrier = purpose == Purpose::barrier;
  const std::string place = is_barrier ? "in a barrier" : "in shutdown()";
  BlockingWait wait({is_barrier ? "barrier" : "shutdown", place, -1, Pool::current() != nullptr}, job_.waits);
  for (;;) {
    std::stop_source stop;
    const auto interrupt = [&stop] { stop.request_stop(); };
    const std::stop_callback on_loss(job_.losses.next_change(), interrupt);
    const std::stop_callback on_abandon(abandoned_, interrupt);
    check_losses(purpose);
    if (attempt(timeout_until(wait.next_line()), stop.get_token())) return;
    if (!stop.stop_requested()) wait.log_if_due([&] { return concat(place, " for ", describe_awaited()); });
  }
}

void Rounds::check_losses(Purpose purpose) const {
  if (abandoned_.stop_requested()) throw Error(ErrorCode::not_initialized, "this worker has left the job");
  std::vector<Loss> losses = job_.losses.all();
  const auto is_fatal = [this](const Loss& loss) { return loss.rank == 0 || loss.rank == job_.rank; };
  const bool any_fatal = std::ranges::any_of(losses, is_fatal);
  if (any_fatal || (purpose == Purpose::barrier && !losses.empty())) throw lost_error(job_.roster, losses);
}

std::vector<int> Rounds::living_followers() const {
  std::vector<int> ranks = ranks_after_master(job_.roster.size());
  for (const Loss& loss : job_.losses.all()) std::erase(ranks, loss.rank);
  return ranks;
}

RankKeys Rounds::arrival_keys() const {
  return {living_followers(), [this](int rank) { return keys_.arrival(round_, rank); }};
}

std::string Rounds::describe_ranks(const std::vector<int>& ranks) const {
  constexpr std::size_t kMostNamed = 4;
  std::string text = format_ranks(ranks);
  if (ranks.empty() || ranks.size() > kMostNamed) return text;
  for (const int rank : ranks) {
    if (job_.roster.has_rank(rank))
      text += concat(rank == ranks.front() ? " (" : ", ", quote(job_.roster[rank].name));
  }
  return text + ')';
}

}  // namespace rollcall::detail
