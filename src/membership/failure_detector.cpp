#include "membership/failure_detector.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {
namespace {

// The rest follows in the next ping, which keeps each far below the control plane's limit on a message.
constexpr std::size_t kMostEntriesInPing = 1024;

}  // namespace

FailureDetector::FailureDetector(Scheduler& scheduler, JobState& job,
                                 std::function<void(int, std::string)> declare)
    : scheduler_(scheduler),
      job_(job),
      declare_(std::move(declare)),
      heartbeats_(
          scheduler, job.settings.peer_timeout,
          [this](int rank, const Peer& peer) { return fill_ping(rank, peer); },
          [this](int rank, Peer& peer) { review(rank, peer); }) {}

void FailureDetector::watch_without_tree(const PingTarget& target, bool known_alive) {
  heartbeats_.watch(target, true);
  watched_[target.worker.rank] = known_alive;
}

void FailureDetector::stop() {
  has_tree_ = false;
  heartbeats_.forget_all();
  watched_.clear();
  gone_.clear();
  suspects_.clear();
}

Procedure<FailureDetector::Presence> FailureDetector::probe(PingTarget target, TimePoint deadline,
                                                            bool needs_proof) {
  const int rank = target.worker.rank;
  // The peer stays where it is for as long as it is always watched.
  const Monitor& monitor = heartbeats_.watch(target, true).monitor;
  const std::optional<Monitor::Time> last_answer = monitor.last_answer();
  heartbeats_.start_check(rank);
  const auto find_presence = [&] {
    if (monitor.last_answer() != last_answer) return Presence::alive;
    if (monitor.last_failure() == PingFailure::other_token) return Presence::other_token;
    const bool is_gone = monitor.is_gone(heartbeats_.now()) || (!needs_proof && monitor.is_refusing());
    return is_gone ? Presence::gone : Presence::unknown;
  };
  co_await scheduler_.until([&] { return find_presence() != Presence::unknown; }, deadline);
  const Presence presence = find_presence();
  // A probe that is taken up again goes on counting the same silence.
  if (presence != Presence::unknown && !watched_.contains(rank)) heartbeats_.forget(rank);
  co_return presence;
}

void FailureDetector::start() {
  stop();
  has_tree_ = true;
  if (job_.own_rank() != 0) watch_member(parent_of(job_.own_rank()), true);
  for (const int child : children_of(job_.own_rank())) watch_member(child, true);
}

std::vector<int> FailureDetector::children_of(int rank) const {
  std::vector<int> children;
  for (int child = rank * job_.settings.fan_out + 1; child < job_.roster().size() && parent_of(child) == rank;
       ++child) {
    children.push_back(child);
  }
  return children;
}

FailureDetector::Peer* FailureDetector::watch_member(int rank, bool always) {
  if (!has_tree_ || !job_.roster().has_rank(rank) || rank == job_.own_rank() || job_.view().is_lost(rank) ||
      job_.view().is_lost(job_.own_rank())) {
    return nullptr;
  }
  return &heartbeats_.watch({job_.roster()[rank], job_.view().incarnation(rank), job_.generation()}, always);
}

void FailureDetector::ping_soon(int rank, Heartbeats::Time gap) {
  Peer* const peer = watch_member(rank);
  if (peer == nullptr) return;
  peer->monitor.ping_soon(heartbeats_.now(), gap);
  heartbeats_.reschedule(rank);
}

bool FailureDetector::always_watches(int rank) const {
  const auto found = heartbeats_.peers().find(rank);
  return found != heartbeats_.peers().end() && Heartbeats::is_always_watched(found->second);
}

Procedure<> FailureDetector::check_leader() {
  const int leader = job_.view().leader;
  if (watch_member(leader) == nullptr) co_return;
  heartbeats_.start_check(leader);
  co_await scheduler_.until([&] {
    const Peer* const peer = heartbeats_.find(leader);
    return peer == nullptr || peer->check_min_ping_id == 0 || job_.is_over();
  });
}

Procedure<> FailureDetector::spread_log() {
  const auto is_up_to_date = [this](const auto& entry) {
    const auto& [rank, peer] = entry;
    return rank < job_.own_rank() || !Heartbeats::is_always_watched(peer) || peer.monitor.is_proven_gone() ||
           (peer.log_index >= job_.log().size() && (!lost_leader_ || peer.check_min_ping_id == 0));
  };
  if (!has_tree_) co_return;
  // The leader's loss is in no log, so only the answer to a new ping shows that a child has heard of it.
  for (const int child : children_of(job_.own_rank())) {
    if (lost_leader_ && watch_member(child) != nullptr) heartbeats_.start_check(child);
  }
  co_await scheduler_.until([&] { return std::ranges::all_of(heartbeats_.peers(), is_up_to_date); },
                            scheduler_.after(membership::kTimeToSpreadLosses));
}

// What pings carry.

LogEntries FailureDetector::entries_after(std::uint64_t index) const {
  const LogEntries& log = job_.log();
  const std::size_t first = std::min<std::uint64_t>(index, log.size());
  return {log.begin() + first, log.begin() + std::min(log.size(), first + kMostEntriesInPing)};
}

std::vector<int> FailureDetector::witnesses_of(int rank) const {
  const int leader = job_.view().leader;
  if (rank != leader) return {job_.is_leader() ? parent_of(rank) : leader};
  // The children must learn that the leader is in doubt, and the parent may still hear it.
  std::vector<int> neighbours = children_of(job_.own_rank());
  if (const int parent = parent_of(job_.own_rank()); parent != leader) neighbours.push_back(parent);
  return neighbours;
}

Ping FailureDetector::fill_ping(int rank, const Peer& peer) const {
  if (!has_tree_) return {};
  Ping ping{job_.log().size(), entries_after(peer.log_index)};
  // The leader asks only parents, so when a whole rack fails, most of its pings need no look at the suspects.
  if (job_.is_leader() && children_of(rank).empty()) return ping;
  for (const auto& [suspect, has_exited] : suspects_) {
    const auto watched = heartbeats_.peers().find(suspect);
    if (watched == heartbeats_.peers().end() || std::ranges::count(witnesses_of(suspect), rank) == 0)
      continue;
    const Duration silence = watched->second.monitor.silence(heartbeats_.now());
    ping.suspicions.push_back({job_.process_of(suspect), silence, has_exited});
  }
  if (lost_leader_ && rank > job_.own_rank()) ping.suspicions.push_back(*lost_leader_);
  return ping;
}

void FailureDetector::handle(const event::PingReceived& received) {
  const auto& [id, sender, ping] = received;
  PingAnswer answer{.is_deposed = is_deposed_};
  if (job_.has_joined() && ping.log_index != 0) {
    answer.gave_up_on_sender = !job_.is_current(sender) || job_.view().is_lost(sender.rank);
    if (!answer.gave_up_on_sender && has_tree_) {
      job_.apply(ping.entries);
      answer.signs_of_life = handle_suspicions(ping.suspicions);
      if (Peer* const peer = heartbeats_.find(sender.rank)) {
        peer->monitor.note_sign_of_life(heartbeats_.now());
        peer->log_index = std::max(peer->log_index, ping.log_index);
      }
    }
    // A worker that has passed the last round has all of the log that will ever matter.
    answer.log_index = std::max<std::uint64_t>(job_.log().size(), has_tree_ ? 0 : ping.log_index);
    answer.entries = entries_after(ping.log_index);
  }
  scheduler_.emit(effect::AnswerPing{id, std::move(answer)});
}

std::vector<SignOfLife> FailureDetector::handle_suspicions(const std::vector<Suspicion>& suspicions) {
  std::vector<SignOfLife> signs;
  for (const Suspicion& suspicion : suspicions) {
    Peer* const peer = job_.is_current(suspicion.process) ? watch_member(suspicion.process.rank) : nullptr;
    if (peer == nullptr) continue;
    peer->monitor.note_suspicion(suspicion, heartbeats_.now());
    heartbeats_.review_soon(suspicion.process.rank);
    if (const auto last = peer->monitor.last_sign_of_life()) {
      signs.push_back({suspicion.process, heartbeats_.now() - *last});
    }
  }
  return signs;
}

void FailureDetector::handle(const event::PingAnswered& answered) {
  const int rank = answered.rank;
  const PingAnswer& answer = answered.answer;
  const std::optional<Heartbeats::Time> sent = heartbeats_.note_answer(answered);
  if (!sent || !has_tree_) return;
  job_.apply(answer.entries);
  Peer& peer = *heartbeats_.find(rank);
  if (answer.log_index > peer.log_index) {
    peer.log_index = answer.log_index;
    if (peer.log_index < job_.log().size()) ping_soon(rank);
  }
  for (const auto& [process, age] : answer.signs_of_life) {
    Peer* const suspect = job_.is_current(process) ? heartbeats_.find(process.rank) : nullptr;
    // Counted back from the ping, so that the time of the round trip cannot make the sign look newer.
    if (suspect != nullptr) suspect->monitor.note_sign_of_life(*sent, age);
  }
  if (answer.is_deposed) peer.monitor.note_proof(kDeposedReason);
  if (!answer.gave_up_on_sender) return;
  // Only a worker without a leader has verdicts of its own, and it can take no more part in a job that has
  // one.
  if (job_.is_leader())
    return declare_(rank, "it could not reach rank 0 for too long, and has given it up for lost");
  heartbeats_.fail_check(rank,
                         "that worker could not reach this one for too long, and has given it up for lost");
}

// What calls need.

void FailureDetector::handle(const event::CheckRequested& request) {
  if (watch_member(request.rank) != nullptr) return heartbeats_.start_check(request.rank);
  effect::CheckEnded ended{request.rank};
  if (!has_tree_) ended.failure.emplace(ErrorCode::not_initialized, "the job has ended");
  scheduler_.emit(std::move(ended));
}

void FailureDetector::handle(const event::RepliesOwed& owed) {
  for (const int rank : owed.ranks) watch_member(rank);
}

void FailureDetector::handle(const event::LinksClosed& closed) {
  for (const int rank : closed.ranks) {
    const Peer* const peer = heartbeats_.find(rank);
    if (peer != nullptr && !always_watches(rank) && !suspects_.contains(rank) &&
        peer->check_min_ping_id == 0) {
      heartbeats_.forget(rank);
    }
  }
}

// Verdicts.

bool FailureDetector::advance() {
  if (!has_tree_ || (seen_epoch_ == job_.view().epoch && seen_losses_ == job_.view().losses.size())) {
    return heartbeats_.review_due();
  }
  follow_view();
  return true;
}

void FailureDetector::follow_view() {
  const View& view = job_.view();
  if (view.is_lost(job_.own_rank())) heartbeats_.forget_all();
  for (; seen_losses_ < view.losses.size(); ++seen_losses_) {
    const int rank = view.losses[seen_losses_].rank;
    heartbeats_.forget(rank);
    suspects_.erase(rank);
    cover_for(rank, true);
  }
  seen_epoch_ = view.epoch;
  for (const auto& [rank, peer] : heartbeats_.peers()) {
    if (Heartbeats::is_always_watched(peer) && (peer.log_index < view.epoch || lost_leader_)) ping_soon(rank);
  }
}

void FailureDetector::review(int rank, Peer& peer) {
  const Heartbeats::Time now = heartbeats_.now();
  if (has_tree_) {
    if (peer.monitor.has_missed_ping(now)) cover_for(rank, false);
    update_suspects(rank, peer);
    if (peer.monitor.is_unreachable(now)) judge(rank, peer);
    return;
  }
  const auto watched = watched_.find(rank);
  if (watched == watched_.end() || !peer.monitor.is_gone(now)) return;
  if (!watched->second && !peer.monitor.last_answer()) return;
  gone_.push_back({rank, peer.monitor.describe_failure()});
  watched_.erase(watched);
}

// Nobody watches the children of a worker that is late or lost, so they and the leader watch each other.
void FailureDetector::cover_for(int rank, bool for_good) {
  if (job_.is_leader()) {
    for (const int child : children_of(rank)) watch_member(child, for_good);
  } else if (rank == parent_of(job_.own_rank())) {
    watch_member(job_.view().leader, for_good);
  }
}

void FailureDetector::update_suspects(int rank, const Peer& peer) {
  const Monitor& monitor = peer.monitor;
  const Heartbeats::Time now = heartbeats_.now();
  // A child is reported early, so that the leader covers for it in time.
  const bool is_own_child = rank != 0 && parent_of(rank) == job_.own_rank();
  if (!(is_own_child ? monitor.has_missed_ping(now) : monitor.is_suspect(now))) {
    suspects_.erase(rank);
    return;
  }
  const auto [suspect, is_new] = suspects_.emplace(rank, false);
  const bool is_news =
      std::exchange(suspect->second, monitor.is_proven_gone()) != monitor.is_proven_gone() || is_new;
  // Refusals become a verdict within half a second, and failed calls wait for one, so neither can wait for
  // the regular pings to bring a witness's word.
  const bool awaits_word = !peer.calls_failed_at && (monitor.is_refusing() || monitor.is_unreachable(now));
  for (const int witness : witnesses_of(rank)) {
    watch_member(witness);
    if (is_news || awaits_word) ping_soon(witness, is_news ? Heartbeats::Time() : membership::kRetryPause);
  }
}

void FailureDetector::judge(int rank, Peer& peer) {
  const Monitor& monitor = peer.monitor;
  const View& view = job_.view();
  const bool decides = job_.is_leader() || rank == view.leader || view.is_lost(view.leader);
  if (!decides || !monitor.is_gone(heartbeats_.now())) return fail_calls_if_alive(rank, peer);
  if (job_.is_leader()) return declare_(rank, monitor.describe_failure());
  if (rank == view.leader) {
    lost_leader_ = {job_.process_of(rank), monitor.silence(heartbeats_.now()), monitor.is_proven_gone()};
  }
  job_.give_up_on(rank, monitor.describe_failure());
}

// Calls to an unreachable worker wait until it is either lost or known to be alive, so that they fail with
// the right code.
void FailureDetector::fail_calls_if_alive(int rank, Peer& peer) {
  const Monitor& monitor = peer.monitor;
  const Heartbeats::Time now = heartbeats_.now();
  if (!peer.unreachable_since) peer.unreachable_since = now;
  if (monitor.last_sign_of_life() <= peer.unreachable_since) return;
  if (peer.calls_failed_at) {
    // The way may have opened since, so a later call gets a try of its own.
    const Duration timeout = job_.settings.peer_timeout;
    const bool has_tried = monitor.has_refused_since(peer.check_time) || monitor.is_proven_gone() ||
                           (has_limit(timeout) && now - peer.check_time >= timeout);
    if (peer.check_min_ping_id == 0 || !has_tried) return;
  }
  peer.calls_failed_at = now;
  const bool is_leaders_word = !job_.is_leader() && rank != job_.view().leader;
  heartbeats_.fail_check(rank, concat("that worker cannot be reached from here, though ",
                                      is_leaders_word ? "rank 0 reaches it" : "it is alive", "; from here, ",
                                      monitor.describe_failure()));
}

}  // namespace rollcall::detail
