#include "membership/failure_detector.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {

FailureDetector::FailureDetector(Scheduler& scheduler, JobState& job, Declare declare)
    : scheduler_(scheduler),
      job_(job),
      declare_(std::move(declare)),
      heartbeats_(
          scheduler, job.settings.peer_timeout,
          [this](int rank, const Peer& peer) { return fill_ping(rank, peer); },
          [this](int rank, Peer& peer) { review(rank, peer); }) {}

void FailureDetector::watch_without_tree(const PingTarget& target, bool known_alive) {
  const int rank = target.worker.rank;
  // A latecomer may see another process take the rank that it is watching.
  if (const Monitor* const earlier = evidence_on(rank);
      earlier != nullptr && earlier->target().nonce != target.nonce) {
    heartbeats_.forget(rank);
    std::erase_if(gone_, [rank](const Loss& loss) { return loss.rank == rank; });
  }
  heartbeats_.watch(target, true);
  if (!is_watched_without_tree(rank)) watched_[rank] = known_alive;
}

bool FailureDetector::is_watched_without_tree(int rank) const {
  return watched_.contains(rank) || std::ranges::count(gone_, rank, &Loss::rank) != 0;
}

void FailureDetector::stop() {
  has_tree_ = false;
  heartbeats_.forget_all();
  watched_.clear();
  gone_.clear();
  applicant_.reset();
  refusal_.clear();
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
  if (presence != Presence::unknown && !is_watched_without_tree(rank)) heartbeats_.forget(rank);
  co_return presence;
}

void FailureDetector::start() {
  stop();
  has_tree_ = true;
  follow_view();
}

void FailureDetector::choose_neighbours() {
  parent_ = tree().parent_of(job_.own_rank());
  children_ = tree().children_of(job_.own_rank());
  for (const auto& [rank, peer] : heartbeats_.peers()) {
    if (Heartbeats::is_always_watched(peer) && rank != parent_ && !is_child(rank)) heartbeats_.demote(rank);
  }
  watch_member(parent_, true);
  children_spread_.clear();
  for (const int child : children_) {
    const Peer* const peer = watch_member(child, true);
    if (peer != nullptr && job_.view().is_elastic) children_spread_.insert(peer->spread_index);
  }
}

bool FailureDetector::is_child(int rank) const { return std::ranges::binary_search(children_, rank); }

FailureDetector::Peer* FailureDetector::watch_member(int rank, bool always) {
  if (!has_tree_ || rank == job_.own_rank() || !job_.is_alive(rank) || !job_.is_alive(job_.own_rank()))
    return nullptr;
  return &heartbeats_.watch(job_.target_of(rank), always);
}

void FailureDetector::ping_soon(int rank, Heartbeats::Time gap) {
  Peer* const peer = watch_member(rank);
  if (peer == nullptr) return;
  peer->monitor.ping_soon(heartbeats_.now(), gap);
  heartbeats_.reschedule(rank);
}

bool FailureDetector::always_watches(int rank) const {
  const Peer* const peer = heartbeats_.find(rank);
  return peer != nullptr && Heartbeats::is_always_watched(*peer);
}

Procedure<std::string> FailureDetector::reach_neighbours() {
  std::vector<int> neighbours = children_;
  neighbours.push_back(parent_);
  for (const int rank : neighbours) {
    co_await scheduler_.until([&] {
      const Peer* const peer = heartbeats_.find(rank);
      return peer == nullptr || peer->monitor.last_answer() || peer->calls_failed_at || job_.is_over() ||
             job_.view().founder_loss || peer->has_logged_shortage;
    });
    const Peer* const peer = heartbeats_.find(rank);
    if (peer == nullptr || !peer->calls_failed_at || heartbeats_.has_reached(peer->monitor.target()))
      continue;
    co_return concat(job_.roster().describe(job_.own_rank()), " cannot connect to ",
                     job_.roster().describe(rank), ": ", peer->monitor.describe_unreached());
  }
  co_return "";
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

const Monitor* FailureDetector::evidence_on(int rank) const {
  const Peer* const peer = heartbeats_.find(rank);
  return peer != nullptr ? &peer->monitor : nullptr;
}

void FailureDetector::note_sign_of_life(int rank) {
  if (Peer* const peer = heartbeats_.find(rank)) peer->monitor.note_sign_of_life(heartbeats_.now());
}

bool FailureDetector::check_claimed_place(int rank, Duration time) {
  Peer* const peer = watch_member(rank);
  if (peer == nullptr) return false;
  // Refusals may come from a firewall around this worker, but that would not explain a successor.
  Monitor& monitor = peer->monitor;
  if (monitor.is_refusing() && monitor.is_gone(heartbeats_.now()))
    monitor.note_proof(monitor.describe_failure());
  const bool has_answered = peer->alive_at && scheduler_.now() - *peer->alive_at < time;
  if (has_answered && monitor.is_heard(heartbeats_.now())) return true;
  ping_soon(rank);
  return false;
}

// A worker that the leader does not ping counts as its parent does.
bool FailureDetector::hears_half() const {
  const Heartbeats::Time now = heartbeats_.now();
  const auto hears = [&](int rank) {
    return evidence_on(rank) != nullptr && evidence_on(rank)->is_heard(now);
  };
  if (std::ranges::all_of(children_, hears)) return true;
  std::vector<bool> is_heard(job_.roster().size());
  is_heard[job_.own_rank()] = true;
  int lead = 1;  // Of those that are heard over the others.
  for (const int rank : job_.view().living_ranks()) {
    const Monitor* const evidence = evidence_on(rank);
    if (rank == job_.own_rank() || (evidence != nullptr && evidence->is_proven_gone())) continue;
    is_heard[rank] = evidence != nullptr || is_child(rank) ? hears(rank) : is_heard[tree().parent_of(rank)];
    lead += is_heard[rank] ? 1 : -1;
  }
  return lead >= 0;
}

int FailureDetector::choose_successor() const {
  for (const int child : children_) {
    if (evidence_on(child) != nullptr && !evidence_on(child)->has_missed_ping(heartbeats_.now()))
      return child;
  }
  return children_.empty() ? -1 : children_.front();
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
  const bool has_news = has_tree_ && (seen_epoch_ != job_.view().epoch || job_.has_changed_ranks() ||
                                      seen_resigned_term_ != job_.resigned_term);
  if (!has_news) return heartbeats_.review_due();
  follow_view();
  return true;
}

void FailureDetector::follow_view() {
  const View& view = job_.view();
  if (view.is_lost(job_.own_rank())) heartbeats_.forget_all();
  for (const int rank : job_.take_changed_ranks()) {
    heartbeats_.forget(rank);
    suspects_.erase(rank);
  }
  // A worker that has left still tells its old neighbours so, and its successor if it led.
  if (view.has_left) watch_member(view.leader, true);
  if (!view.has_left) choose_neighbours();
  seen_epoch_ = view.epoch;
  const bool all_lack_news =
      std::exchange(seen_resigned_term_, job_.resigned_term) != job_.resigned_term || lost_leader_;
  for (const auto& [rank, peer] : heartbeats_.peers()) {
    if (Heartbeats::is_always_watched(peer) && (peer.log_index < view.epoch || all_lack_news))
      ping_soon(rank);
  }
}

void FailureDetector::review(int rank, Peer& peer) {
  const Heartbeats::Time now = heartbeats_.now();
  if (has_tree_) {
    if (peer.monitor.has_missed_ping(now)) cover_for(rank);
    update_suspects(rank, peer);
    if (peer.monitor.is_unreachable(now)) judge(rank, peer);
    return;
  }
  const auto watched = watched_.find(rank);
  if (watched == watched_.end() || !peer.monitor.is_gone(now)) return;
  if (!watched->second && !peer.monitor.last_answer()) return;
  gone_.push_back({rank, describe_loss(peer.monitor)});
  watched_.erase(watched);
}

// Nobody watches the children of a worker that is late, so they and the leader watch each other.
void FailureDetector::cover_for(int rank) {
  if (job_.is_leader()) {
    for (const int child : tree().children_of(rank)) watch_member(child);
  } else if (rank == parent_) {
    watch_member(job_.view().leader);
  }
}

void FailureDetector::update_suspects(int rank, const Peer& peer) {
  const Monitor& monitor = peer.monitor;
  const Heartbeats::Time now = heartbeats_.now();
  // A child is reported early, so that the leader covers for it in time.
  if (!(is_child(rank) ? monitor.has_missed_ping(now) : monitor.is_suspect(now))) {
    suspects_.erase(rank);
    return;
  }
  const auto [suspect, is_new] = suspects_.emplace(rank, false);
  const bool is_news =
      std::exchange(suspect->second, monitor.is_proven_gone()) != monitor.is_proven_gone() || is_new;
  // A firewall may refuse all of the leader's connections, which it must know before its first verdict.
  if (monitor.is_refusing() && !monitor.is_unreachable(now) && job_.can_elect() && job_.is_leader() &&
      now >= next_ping_of_all_) {
    next_ping_of_all_ = now + membership::kRefusalsThatProveDeath;
    for (const auto& [other, unused] : heartbeats_.peers()) ping_soon(other);
  }
  // Refusals become a verdict within half a second, and failed calls wait for one, so neither can wait for
  // the regular pings to bring a witness's word.
  const bool awaits_word = !peer.calls_failed_at && (monitor.is_refusing() || monitor.is_unreachable(now));
  for (const int witness : witnesses_of(rank)) {
    watch_member(witness);
    if (is_news || awaits_word) ping_soon(witness, is_news ? Heartbeats::Time() : membership::kRetryPause);
  }
}

std::string FailureDetector::describe_loss(const Monitor& monitor) const {
  // A latecomer has come into a job that was running, and has itself been heard by the leader.
  const bool was_reached = heartbeats_.has_reached(monitor.target()) || job_.were_founders_reached ||
                           (has_tree_ && (job_.view().joined_late(job_.own_rank()) ||
                                          job_.view().joined_late(monitor.target().worker.rank)));
  if (!was_reached) return monitor.describe_unreached();
  // A worker whose own join fails exits too, and from outside that looks like a death.
  const bool is_starting = has_tree_ && !job_.were_founders_reached && !job_.view().founder_loss &&
                           !job_.view().joined_late(job_.own_rank());
  if (is_starting && monitor.is_refusing())
    return "it has exited while the job was starting; if its join failed, its own error says why";
  return monitor.describe_failure();
}

void FailureDetector::judge(int rank, Peer& peer) {
  const Monitor& monitor = peer.monitor;
  const View& view = job_.view();
  if (!monitor.is_gone(heartbeats_.now())) return fail_calls_if_alive(rank, peer);
  if (job_.is_leader()) declare_(rank, describe_loss(monitor));
  if (view.can_elect && job_.lacks_store) {
    if (peer.calls_failed_at && peer.check_min_ping_id == 0) return;
    peer.calls_failed_at = heartbeats_.now();
    return heartbeats_.fail_check(
        rank, concat("that worker seems gone, but cannot be declared lost without the store: ",
                     monitor.describe_failure()));
  }
  if (job_.is_leader()) return;
  if (view.can_elect || (rank != view.leader && !view.is_lost(view.leader)))
    return fail_calls_if_alive(rank, peer);
  if (rank == view.leader) {
    lost_leader_ = {job_.process_of(rank), monitor.silence(heartbeats_.now()), monitor.is_proven_gone()};
  }
  job_.give_up_on(rank, describe_loss(monitor));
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
  heartbeats_.fail_check(
      rank, concat("that worker cannot be reached from here, though ",
                   is_leaders_word ? concat("rank ", job_.view().leader, " reaches it") : "it is alive",
                   "; from here, ",
                   heartbeats_.has_reached(monitor.target()) ? monitor.describe_failure()
                                                             : monitor.describe_unreached()));
}

}  // namespace rollcall::detail
