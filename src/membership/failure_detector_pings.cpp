// What the failure detector's pings and answers carry.
#include <algorithm>

#include "membership/failure_detector.h"
#include "membership/timings.h"

namespace rollcall::detail {
namespace {

// The rest follows in the next ping, which keeps each far below the control plane's limit on a message.
constexpr std::size_t kMostEntriesInPing = 1024;

// A peer that has not answered yet most likely has the log, so it is not sent a long one on the off chance.
constexpr std::size_t kMostEntriesInFirstPing = 32;

}  // namespace

void FailureDetector::set_applicant(const Member& self) {
  applicant_ = {self.info.rank,
                {self.info.name, self.info.ip, self.info.port, self.host_hash(), self.nonce, self.other_ips}};
  applied_at_ = scheduler_.now();
}

std::vector<int> FailureDetector::witnesses_of(int rank) const {
  const int leader = job_.view().leader;
  if (rank != leader) return {job_.is_leader() ? tree().parent_of(rank) : leader};
  // The children must learn that the leader is in doubt, and the parent may still hear it.
  std::vector<int> neighbours = children_;
  if (parent_ != leader) neighbours.push_back(parent_);
  return neighbours;
}

Ping FailureDetector::fill_ping(int rank, const Peer& peer) const {
  // One that has found its own entry must not be admitted a second time.
  if (applicant_ && job_.view().rank_of_nonce(applicant_->process.nonce) < 0) {
    Ping application{.log_index = job_.log().index(), .applicant = applicant_};
    application.applicant->waited = scheduler_.now() - applied_at_;
    return application;
  }
  if (!has_tree_) return {};
  Ping ping{.log_index = job_.log().index(),
            .spread_index = spread_index(),
            .resigned_term = job_.resigned_term,
            .is_leaving = job_.is_leaving};
  if (peer.monitor.last_answer() || ping.log_index <= peer.log_index + kMostEntriesInFirstPing) {
    ping.entries = job_.log().entries_after(peer.log_index, kMostEntriesInPing);
  }
  // The leader asks only parents, so when a whole rack fails, most of its pings need no look at the suspects.
  if (job_.is_leader() && tree().children_of(rank).empty()) return ping;
  for (const auto& [suspect, has_exited] : suspects_) {
    const Monitor* const evidence = evidence_on(suspect);
    if (evidence == nullptr || std::ranges::count(witnesses_of(suspect), rank) == 0) continue;
    ping.suspicions.push_back({job_.process_of(suspect), evidence->silence(heartbeats_.now()), has_exited});
  }
  if (lost_leader_ && rank > job_.own_rank()) ping.suspicions.push_back(*lost_leader_);
  return ping;
}

// A process that this worker has not heard of yet is one that has joined since.
bool FailureDetector::has_given_up_on(const ProcessId& process) const {
  const View& view = job_.view();
  if (job_.is_current(process)) return view.is_lost(process.rank);
  return !view.is_elastic ||
         (view.roster->has_rank(process.rank) && process.incarnation < view.incarnation(process.rank));
}

PingAnswer FailureDetector::answer(const ProcessId& sender, const Ping& ping) {
  PingAnswer reply{.is_deposed = job_.is_deposed()};
  if (!job_.has_joined() || ping.log_index == 0) return reply;
  if (has_tree_ && !ping.applicant) {
    if (job_.view().is_elastic || !has_given_up_on(sender)) job_.apply(ping.entries);
    if (job_.has_changed_ranks()) follow_view();  // So that no evidence on a predecessor is used below.
    job_.resigned_term = std::max(job_.resigned_term, ping.resigned_term);
    if (job_.is_current(sender) && !has_given_up_on(sender)) {
      reply.signs_of_life = handle_suspicions(ping.suspicions);
      note_sign_of_life(sender.rank);
      if (Peer* const peer = heartbeats_.find(sender.rank)) {
        take_progress(sender.rank, *peer, ping.log_index, ping.spread_index);
      }
    }
  }
  reply.gave_up_on_sender = !ping.applicant && has_given_up_on(sender);
  // A worker that has passed the last round has all of the log that will ever matter.
  reply.log_index = std::max(job_.log().index(), has_tree_ ? 0 : ping.log_index);
  reply.entries = job_.log().entries_after(ping.log_index, kMostEntriesInPing);
  reply.spread_index = spread_index();
  reply.resigned_term = job_.resigned_term;
  return reply;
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
  // A connection is of use only once the peer knows both of its ends.
  std::uint64_t needed_index = 0;
  if (has_tree_ && job_.view().is_elastic && job_.roster().has_rank(rank)) {
    needed_index = std::max(job_.roster().joined_at(rank), job_.roster().joined_at(job_.own_rank()));
  }
  const bool is_first = evidence_on(rank) != nullptr && !evidence_on(rank)->last_answer();
  const std::optional<Heartbeats::Time> sent = heartbeats_.note_answer(answered, needed_index);
  if (sent && applicant_) {
    job_.apply(answer.entries);
    if (!answer.refusal.empty()) refusal_ = answer.refusal;
  }
  if (!sent || !has_tree_) return;
  job_.apply(answer.entries);
  if (job_.has_changed_ranks()) follow_view();
  job_.resigned_term = std::max(job_.resigned_term, answer.resigned_term);
  Peer* const peer = heartbeats_.find(rank);
  if (peer == nullptr || !peer->monitor.last_answer()) return;  // The entries say that it is lost.
  const bool has_advanced = is_first || answer.log_index > peer->log_index;
  take_progress(rank, *peer, answer.log_index, answer.spread_index);
  if (has_advanced && peer->log_index < job_.log().index()) ping_soon(rank);
  for (const auto& [process, age] : answer.signs_of_life) {
    Peer* const suspect = job_.is_current(process) ? heartbeats_.find(process.rank) : nullptr;
    // Counted back from the ping, so that the time of the round trip cannot make the sign look newer.
    if (suspect != nullptr) suspect->monitor.note_sign_of_life(*sent, age);
  }
  if (answer.is_deposed) peer->monitor.note_proof(kDeposedReason);
  if (!answer.gave_up_on_sender) return;
  // Only a worker without a leader has verdicts of its own, and it can take no more part in a job that has
  // one.
  if (job_.is_leader() && !job_.can_elect()) {
    return declare_(rank, "it could not reach rank 0 for too long, and has given it up for lost");
  }
  heartbeats_.fail_check(rank,
                         "that worker could not reach this one for too long, and has given it up for lost");
}

// How far the log has spread.

void FailureDetector::take_progress(int rank, Peer& peer, std::uint64_t log_index, std::uint64_t spread) {
  peer.log_index = std::max(peer.log_index, log_index);
  if (spread <= peer.spread_index) return;
  const std::uint64_t before = std::exchange(peer.spread_index, spread);
  const auto counted = is_child(rank) ? children_spread_.find(before) : children_spread_.end();
  if (counted == children_spread_.end()) return;
  children_spread_.erase(counted);
  children_spread_.insert(spread);
  if (spread_index() <= reported_spread_) return;
  reported_spread_ = spread_index();
  ping_soon(parent_);
}

// Only latecomers need it, so a fixed job spends no pings on it.
std::uint64_t FailureDetector::spread_index() const {
  if (!job_.view().is_elastic) return 0;
  return std::min(job_.log().index(), children_spread_.empty() ? UINT64_MAX : *children_spread_.begin());
}

Procedure<> FailureDetector::await_own_arrival_spread() {
  const TimePoint start = scheduler_.now();
  const Condition has_spread = [this] {
    const Peer* const leader = heartbeats_.find(job_.view().leader);
    return (leader != nullptr ? leader->spread_index : spread_index()) >=
               job_.roster().joined_at(job_.own_rank()) &&
           (leader != nullptr || job_.is_leader());
  };
  while (!has_spread() && !job_.is_over() && scheduler_.now() - start < membership::kTimeToSpreadLosses) {
    ping_soon(job_.view().leader);
    co_await scheduler_.until(has_spread,
                              scheduler_.after(membership::pause_after(scheduler_.now() - start)));
  }
}

Procedure<> FailureDetector::spread_log() {
  const auto is_up_to_date = [this](const auto& entry) {
    const auto& [rank, peer] = entry;
    const bool must_be_told = job_.view().has_left ? Heartbeats::is_always_watched(peer) : is_child(rank);
    return !must_be_told || peer.monitor.is_proven_gone() ||
           (peer.log_index >= job_.log().index() && (!lost_leader_ || peer.check_min_ping_id == 0));
  };
  if (!has_tree_) co_return;
  // The leader's loss is in no log, so only the answer to a new ping shows that a child has heard of it.
  for (const int child : children_) {
    if (lost_leader_ && watch_member(child) != nullptr) heartbeats_.start_check(child);
  }
  co_await scheduler_.until([&] { return std::ranges::all_of(heartbeats_.peers(), is_up_to_date); },
                            scheduler_.after(membership::kTimeToSpreadLosses));
}

}  // namespace rollcall::detail
