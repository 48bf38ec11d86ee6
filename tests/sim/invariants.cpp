#include "membership/timings.h"
#include "world.h"

namespace rollcall::sim {
namespace {

template <class... Parts>
void require(bool holds, const Parts&... problem) {
  if (!holds) throw Violation(concat(problem...));
}

}  // namespace

void Invariants::note_impairment(const Process* victim, Duration length, bool causes_resets) {
  impairments_.push_back({victim, world_.time.now(), world_.time.in(length), causes_resets});
}

Process* Invariants::find_member(const std::string& generation, int rank) {
  const std::map<int, Process*>& members = jobs_[generation].members;
  return members.contains(rank) ? members.at(rank) : nullptr;
}

void Invariants::on_view(const Process& process, const View& next) {
  Job& job = jobs_[process.generation];
  require(find_member(process.generation, process.rank()) == &process, process.name(),
          " has joined in another's place");
  check_log(job, process.machine.log());
  const std::size_t known = process.view ? process.view->losses.size() : 0;
  for (std::size_t i = 0; i < known; ++i) {
    require(next.is_lost(process.view->losses[i].rank), "a lost worker has returned to the view of ",
            process.name());
  }
  for (std::uint64_t i = 0; i < next.epoch; ++i) {
    const LogEntry& entry = job.log.at(i);
    require(entry.kind != LogEntry::Kind::lost || next.is_lost(entry.process.rank), process.name(),
            "'s view omits a loss");
  }
  for (std::size_t i = known; i < next.losses.size(); ++i) {
    const Loss& loss = next.losses[i];
    world_.time.trace(process.name(), " sees rank ", loss.rank, " as lost: ", loss.reason);
    if (process.rank() == next.leader) ++world_.tally[loss.declared ? "losses declared" : "leaders deposed"];
    require(has_cause_to_lose(*job.members.at(loss.rank)), process.name(), " has lost rank ", loss.rank,
            " without cause: ", loss.reason);
    require(loss.declared || loss.rank == next.leader || next.is_lost(next.leader), process.name(),
            " has a verdict of its own though it has a leader");
  }
}

// All logs of a job must be prefixes of one.
void Invariants::check_log(Job& job, const LogEntries& entries) {
  if (job.log.empty()) job.log = founding_entries();
  for (const LogEntry& entry : entries) {
    require(entry.index >= 1 && entry.index <= job.log.size() + 1, "the log has a gap before entry ",
            entry.index);
    if (entry.index > job.log.size()) job.log.push_back(entry);
    const LogEntry& first_seen = job.log[entry.index - 1];
    require(first_seen.kind == entry.kind && first_seen.process == entry.process, "two logs differ in entry ",
            entry.index);
  }
}

void Invariants::on_write(const Process& writer, const std::string& key, const std::string* value) {
  if (key == JobKeys::kMaster) return check_announcement(writer, value);
  const std::string generation(split(key, '/').at(1));
  const JobKeys keys(generation);
  // There is no announcement in a store that has come back without its keys.
  const std::string* const announcement = world_.store.table().value(JobKeys::kMaster);
  const Member announced = announcement != nullptr ? Member::decode(*announcement) : Member();
  require(value != nullptr || announced.generation != generation || announced.nonce == writer.self.nonce,
          writer.name(), " deletes a key of the announced job, which is not its own");
  if (value == nullptr) return;
  const Process& founder = *jobs_[generation].members.at(0);
  require(writer.self.token_tag == founder.self.token_tag || announced.generation != generation,
          writer.name(), " writes to the keys of a job with another token");
  if (key == keys.head()) check_head(generation, *value);
  if (key.starts_with(keys.prefix() + "snapshot/")) {
    ++world_.tally["snapshots"];
    check_log(jobs_[generation], decode_snapshot(*value));
  }
  if (key.starts_with(keys.prefix() + "release/") && world_.store.table().value(key) == nullptr) {
    check_departure(generation, Release::decode(*value));
  }
  if (key == keys.member(writer.rank()))
    jobs_[generation].members.emplace(writer.rank(), world_.find_by_nonce(writer.self.nonce));
}

void Invariants::check_announcement(const Process& writer, const std::string* value) {
  const std::string* const stored = world_.store.table().value(JobKeys::kMaster);
  const std::optional<Member> previous =
      stored != nullptr ? std::optional(Member::decode(*stored)) : std::nullopt;
  const bool is_own = previous && previous->nonce == writer.self.nonce;
  if (value == nullptr || Member::decode(*value).has_ended) {
    return require(is_own, writer.name(), " withdraws another job's announcement");
  }
  const std::string generation = Member::decode(*value).generation;
  jobs_[generation].members[0] = world_.find_by_nonce(writer.self.nonce);
  if (!previous || previous->has_ended || is_own) return;
  ++world_.tally["takeovers of a job's keys"];
  const Process& rival = *world_.find_by_nonce(previous->nonce);
  const std::string* const outcome = world_.store.table().value(JobKeys(previous->generation).outcome());
  const bool had_failed = rival.generation != previous->generation ||
                          (outcome != nullptr && Outcome::decode(*outcome).chunks == 0);
  require(had_failed || has_cause_to_lose(rival), writer.name(), " takes over the keys of ", rival.name(),
          " without cause");
}

void Invariants::check_head(const std::string& generation, const std::string& value) {
  Job& job = jobs_[generation];
  const LogHead head = LogHead::decode(value);
  require(job.writers.emplace(head.term, head.writer).first->second == head.writer, "term ", head.term,
          " has two leaders");
  if (head.index == kFoundingIndex) return;
  const std::string* const stored = world_.store.table().value(JobKeys(generation).head());
  require(stored != nullptr, "a deposed leader has appended to its log");
  require(LogHead::decode(*stored).index < head.index, "the head of the log has not moved forward");
  check_log(job, head.entries);
}

void Invariants::check_departure(const std::string& generation, const Release& release) {
  if (release.step != Release::Step::depart) return;
  const Job& job = jobs_[generation];
  // A repeated write may come after the job has ended, and a deposed leader's counts for nothing.
  if (world_.store.table().value(JobKeys(generation).head()) == nullptr) return;
  for (const auto& [rank, member] : job.members) {
    if (member->has_ended || member->program.is_leaving || job.members.at(0)->view->is_lost(rank)) continue;
    require(member->program.has_entered_shutdown, "the job departs though ", member->name(),
            " has not entered shutdown()");
    require(member->program.unfinished() == 0, "the job departs while ", member->name(), " has work open");
  }
}

void Invariants::on_barrier_passed(const Process& process) {
  ++world_.tally["barriers passed"];
  for (int rank = 0; rank < world_.shape.size; ++rank) {
    const Process* const member = find_member(process.generation, rank);
    require(member != nullptr && member->program.barriers_entered >= process.program.barriers_entered,
            process.name(), " has passed a barrier that rank ", rank, " has not entered");
  }
}

bool Invariants::has_cause_to_lose(const Process& victim) const {
  if (victim.has_ended || victim.program.is_leaving || (victim.view && victim.view->is_over())) return true;
  const std::string* const announced = world_.store.table().value(JobKeys::kMaster);
  const bool is_replaced = announced == nullptr || Member::decode(*announced).generation != victim.generation;
  if (victim.rank() == 0 && is_replaced) return true;
  // Pings sample an outage only once an interval, so it can look that much longer, and two can look like one.
  const Duration slack = world_.shape.ping_interval() + 300ms;
  return longest_impairment(victim, false, slack) >= world_.shape.peer_timeout - slack ||
         longest_impairment(victim, true, membership::kLongestGapInRefusals + 50ms) >= 450ms;
}

// The longest time so far for which faults have followed each other with no more than `gap` between them.
Duration Invariants::longest_impairment(const Process& victim, bool only_resets, Duration gap) const {
  Duration longest{};
  std::optional<TimePoint> start;
  TimePoint end{};
  for (const Impairment& fault : impairments_) {
    if ((fault.victim != nullptr && fault.victim != &victim) || (only_resets && !fault.causes_resets))
      continue;
    if (!start || fault.start - end > gap) start = fault.start;
    end = std::max(end, std::min(fault.end, world_.time.now()));
    longest = std::max<Duration>(longest, end - *start);
  }
  return longest;
}

}  // namespace rollcall::sim
