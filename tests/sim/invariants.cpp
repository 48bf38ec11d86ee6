#include "membership/timings.h"
#include "world.h"

namespace rollcall::sim {

Standing::Standing(int founders) {
  for (int rank = 0; rank < founders; ++rank) places[rank] = {};
}

void Standing::follow(const LogEntry& entry) {
  using Kind = LogEntry::Kind;
  const int rank = entry.process.rank;
  if (entry.kind == Kind::joined && rank >= 0) places[rank] = {entry.process.incarnation, false};
  if (entry.kind == Kind::lost || entry.kind == Kind::left || entry.kind == Kind::store_failed)
    places.at(rank).is_empty = true;
  if (entry.kind == Kind::leader) std::tie(leader, term) = std::tie(rank, entry.term);
  if (entry.kind == Kind::draining) phase = View::Phase::draining;
  if (entry.kind == Kind::ended) phase = View::Phase::ended;
}

void Invariants::note_impairment(const Process* victim, Duration length, bool causes_resets) {
  impairments_.push_back({victim, world_.time.now(), world_.time.in(length), causes_resets});
}

Invariants::Job& Invariants::job(const std::string& generation) {
  return jobs_.try_emplace(generation, world_.shape.size).first->second;
}

Process* Invariants::find_member(const std::string& generation, const ProcessId& process) {
  const auto& holders = job(generation).holders;
  const auto found = holders.find(process.rank);
  if (found == holders.end() || std::cmp_greater_equal(process.incarnation, found->second.size()))
    return nullptr;
  return found->second[process.incarnation];
}

// Views.

void Invariants::on_view(const Process& process, const View& next) {
  check_log(process.generation, process.machine.log(), !next.can_elect);
  require(find_member(process.generation, {next.own_rank, next.incarnation(next.own_rank)}) == &process,
          process.name(), " has joined in another's place");
  if (!process.view) return;
  const View& last = *process.view;
  for (const Loss& loss : last.losses) {
    require(next.is_lost(loss.rank) ||
                (next.latecomer == loss.rank && next.incarnation(loss.rank) > last.incarnation(loss.rank)),
            "a lost worker has returned to the view of ", process.name());
  }
  require(next.latecomer < 0 ? next.roster == last.roster
                             : !last.is_alive(next.latecomer) && next.losses.size() <= last.losses.size(),
          process.name(), " sees more than one kind of change at once");
  for (std::size_t i = last.losses.size(); i < next.losses.size(); ++i) {
    const Loss& loss = next.losses[i];
    world_.time.trace(process.name(), " sees rank ", loss.rank, " as lost: ", loss.reason);
    if (loss.declared) continue;
    if (loss.rank == next.own_rank) ++world_.tally["workers deposed by another job"];
    require(!job(process.generation).standing.is_alive(loss.rank) ||
                has_cause_to_lose(*find_member(process.generation, {loss.rank, next.incarnation(loss.rank)}),
                                  process.generation),
            process.name(), " has lost rank ", loss.rank, " without cause: ", loss.reason);
    require(
        next.can_elect ? loss.rank == next.own_rank : loss.rank == next.leader || next.is_lost(next.leader),
        process.name(), " has a verdict of its own though it has a leader");
  }
}

// However much of the log a worker has skipped, its view must be the one that the whole log gives.
void Invariants::after_new_views(const Process& process) {
  const View& view = *process.view;
  if (view.is_lost(view.own_rank)) return;
  Standing standing(world_.shape.size);
  for (std::uint64_t i = 0; i < view.epoch; ++i) standing.follow(job(process.generation).log.at(i));
  require(view.leader == standing.leader && view.term == standing.term && view.phase == standing.phase &&
              view.roster->size() == standing.places.rbegin()->first + 1,
          process.name(), "'s view differs from the log");
  for (const auto& [rank, place] : standing.places) {
    const Loss* const loss = view.find_loss(rank);
    const bool agrees =
        rank == view.own_rank || (place.is_empty ? loss != nullptr : loss == nullptr || !loss->declared);
    require(agrees && view.incarnation(rank) == place.incarnation, process.name(), "'s view of rank ", rank,
            " differs from the log");
  }
  if (process.machine.log().size() < view.epoch) ++world_.tally["views of a log that has dropped entries"];
}

void Invariants::on_connection(const Process& caller, const Process& callee) {
  if (!world_.shape.is_elastic || callee.program.is_leaving) return;
  require(callee.view && callee.view->roster->has_rank(caller.rank()) &&
              callee.view->incarnation(caller.rank()) >= caller.id.incarnation,
          caller.name(), " connects to ", callee.name(), ", which has not heard of it");
}

// The log.

// All logs of a job must be parts of one. Where a job can elect, the store has each entry first.
void Invariants::check_log(const std::string& generation, const LogEntries& entries, bool may_be_new) {
  const LogEntries& log = job(generation).log;
  for (const LogEntry& entry : entries) {
    require(entry.index >= 1 && entry.index <= log.size() + (may_be_new ? 1 : 0), "entry ", entry.index,
            " is out of turn");
    if (entry.index > log.size()) check_new_entry(generation, entry);
    require(log[entry.index - 1] == entry, "two logs differ in entry ", entry.index);
  }
}

void Invariants::check_new_entry(const std::string& generation, const LogEntry& entry) {
  using Kind = LogEntry::Kind;
  Job& job = this->job(generation);
  const Standing& standing = job.standing;
  const int rank = entry.process.rank;
  world_.time.trace("ENTRY ", entry.index, " of kind ", static_cast<int>(entry.kind), " about rank ", rank,
                    '.', entry.process.incarnation, ' ', entry.reason);
  require(standing.phase != View::Phase::ended || entry.kind == Kind::store_failed,
          "the log goes on after its end");
  if (entry.kind == Kind::joined) check_arrival(job, entry);
  if (entry.kind == Kind::draining) check_draining(job);
  if (entry.kind == Kind::ended) check_nobody_has_work(job);
  if (entry.kind == Kind::lost || entry.kind == Kind::left || entry.kind == Kind::leader) {
    require(standing.is_alive(rank) && standing.places.at(rank).incarnation == entry.process.incarnation,
            "entry ", entry.index, " is about a process that is not in the job");
  }
  if (entry.kind == Kind::lost) {
    ++world_.tally["losses declared"];
    job.lost_at[rank] = world_.time.now();
    const Process& victim = *job.holders.at(rank).back();
    const bool has_exited_over_start =
        job.bystanders.contains(rank) && victim.program.barriers_entered > 0 && victim.program.first_failure;
    // A later leader may never have heard that the start failed.
    require(!has_exited_over_start || standing.leader != 0, "rank ", rank,
            " has exited because the job failed to start, and is declared lost for that: ", entry.reason);
    if (!world_.shape.is_elastic) note_failed_start(job);
    require(has_cause_to_lose(victim, generation), "rank ", rank, " is lost without cause: ", entry.reason);
  }
  if (entry.kind == Kind::left) {
    ++world_.tally[rank == standing.leader ? "leaders that have left" : "followers that have left"];
    require(job.holders.at(rank).back()->program.is_withdrawing, "rank ", rank, " is said to have left");
  }
  if (entry.kind == Kind::leader) {
    ++world_.tally[standing.phase == View::Phase::draining ? "new leaders while draining" : "new leaders"];
    require(entry.term == standing.term + 1, "term ", entry.term, " is out of turn");
  }
  job.log.push_back(entry);
  job.standing.follow(entry);
}

void Invariants::note_failed_start(Job& job) {
  if (std::exchange(job.is_start_decided, true)) return;
  for (const auto& [rank, holders] : job.holders) {
    if (rank != 0 && !holders.back()->program.first_failure) job.bystanders.insert(rank);
  }
}

void Invariants::check_arrival(Job& job, const LogEntry& entry) {
  const auto [rank, incarnation] = entry.process;
  Process* const process = world_.find_by_nonce(entry.latecomer.nonce);
  std::vector<Process*>& holders = job.holders[rank];
  ++world_.tally[holders.empty() ? "workers that were added" : "workers that were replaced"];
  require(job.standing.phase == View::Phase::running, process->name(),
          " is admitted to a job that is ending");
  require(!job.standing.is_alive(rank), process->name(), " is admitted to a place that is taken");
  require(std::cmp_equal(incarnation, holders.size()), process->name(), " gets the wrong incarnation");
  require(process->view == nullptr || &this->job(process->generation) != &job, process->name(),
          " has returned to the job");
  const WorkerInfo& wanted = process->self.info;
  const std::string& name = entry.latecomer.name;
  require((wanted.rank < 0 || wanted.rank == rank) && (wanted.name.empty() || wanted.name == name) &&
              job.ranks_by_name.emplace(name, rank).first->second == rank &&
              (rank >= world_.shape.size || name == concat("worker", rank)),
          process->name(), " gets a name and a rank that do not belong together");
  holders.push_back(process);
  job.lost_at.erase(rank);
}

void Invariants::check_draining(const Job& job) const {
  for (const auto& [rank, holders] : job.holders) {
    require(!job.standing.is_alive(rank) || holders.back()->program.has_entered_shutdown,
            "draining begins though ", holders.back()->name(), " has not entered shutdown()");
  }
  for (const auto& [rank, time] : job.lost_at) {
    require(rank >= world_.shape.size || world_.time.now() - time >= world_.shape.rejoin_timeout - 1ms,
            "draining begins though rank ", rank, " may still be replaced");
  }
}

void Invariants::check_nobody_has_work(const Job& job) const {
  const View* const founders_view = job.holders.at(0)[0]->view.get();
  for (const auto& [rank, holders] : job.holders) {
    const Program& program = holders.back()->program;
    if (holders.back()->has_ended || program.is_leaving || !job.standing.is_alive(rank)) continue;
    if (!world_.shape.is_elastic && founders_view->is_lost(rank)) continue;
    require(program.has_entered_shutdown || program.is_withdrawing, "the job departs though ",
            holders.back()->name(), " has not entered shutdown()");
    require(program.unfinished() == 0, "the job departs while ", holders.back()->name(), " has work open");
  }
}

// The store.

void Invariants::on_write(const Process& writer, const std::string& key, const std::string* value) {
  if (key == JobKeys::kMaster) return check_announcement(writer, value);
  const std::string generation(split(key, '/').at(1));
  const JobKeys keys(generation);
  const KeyTable& table = world_.store.table();
  // There is no announcement in a store that has come back without its keys.
  const std::string* const announcement = table.value(JobKeys::kMaster);
  const bool is_announced = announcement != nullptr && Member::decode(*announcement).generation == generation;
  if (value == nullptr) return is_announced ? check_deletion(writer, generation, key) : void();
  Job& job = this->job(generation);
  // A rank 0 that reaches nobody of an elastic job cannot tell whose token that has.
  const bool is_testing =
      world_.shape.is_elastic && writer.rank() == 0 && (key == keys.head() || key == keys.outcome());
  require(writer.self.token_tag == job.holders.at(0)[0]->self.token_tag || !is_announced || is_testing,
          writer.name(), " writes to the keys of a job with another token");
  if (key == keys.head()) check_head(generation, *value);
  // A repeated write may come after the job has ended, and a deposed leader's counts for nothing.
  const bool is_new_release = key.starts_with(keys.prefix() + "release/") && table.value(key) == nullptr &&
                              table.value(keys.head()) != nullptr;
  if (is_new_release) {
    const Release::Step step = Release::decode(*value).step;
    if (step == Release::Step::depart) check_nobody_has_work(job);
    if (step == Release::Step::unreached) note_failed_start(job);
    job.is_start_decided = true;
  }
  if (key == keys.member(writer.self.info.rank) && !job.holders.contains(writer.self.info.rank)) {
    job.holders[writer.self.info.rank] = {world_.find_by_nonce(writer.self.nonce)};
  }
}

void Invariants::check_deletion(const Process& writer, const std::string& generation,
                                const std::string& key) {
  const JobKeys keys(generation);
  const std::string* const head = world_.store.table().value(keys.head());
  if (!key.starts_with(keys.prefix() + "snapshot/")) {
    return require(writer.generation == generation, writer.name(),
                   " deletes a key of the announced job, which is not its own");
  }
  const bool has_ended = Member::decode(*world_.store.table().value(JobKeys::kMaster)).has_ended;
  require(has_ended || head == nullptr ||
              std::ranges::count(snapshot_keys(keys, LogHead::decode(*head)), key) == 0,
          writer.name(), " deletes the snapshot that is in use");
}

void Invariants::check_announcement(const Process& writer, const std::string* value) {
  const std::string* const stored = world_.store.table().value(JobKeys::kMaster);
  const std::optional<Member> previous =
      stored != nullptr ? std::optional(Member::decode(*stored)) : std::nullopt;
  if (value == nullptr || Member::decode(*value).has_ended) {
    const bool is_own =
        previous && (previous->nonce == writer.self.nonce || previous->generation == writer.generation);
    return require(is_own, writer.name(), " withdraws another job's announcement");
  }
  job(Member::decode(*value).generation).holders[0] = {world_.find_by_nonce(writer.self.nonce)};
  if (!previous || previous->has_ended || previous->nonce == writer.self.nonce) return;
  ++world_.tally["takeovers of a job's keys"];
  const JobKeys keys(previous->generation);
  const Process& rival = *world_.find_by_nonce(previous->nonce);
  const std::string* const outcome = world_.store.table().value(keys.outcome());
  const bool has_table = outcome != nullptr && Outcome::decode(*outcome).chunks != 0;
  if (previous->is_elastic && has_table) {
    const std::string* const head = world_.store.table().value(keys.head());
    return require(head == nullptr || LogHead::decode(*head).is_superseded ||
                       job(previous->generation).standing.phase == View::Phase::ended,
                   writer.name(), " takes over the keys of an elastic job that it has not fenced off");
  }
  require((outcome != nullptr && !has_table) || has_cause_to_lose(rival, previous->generation), writer.name(),
          " takes over the keys of ", rival.name(), " without cause");
}

void Invariants::check_head(const std::string& generation, const std::string& value) {
  Job& job = this->job(generation);
  const JobKeys keys(generation);
  const LogHead head = LogHead::decode(value);
  require(job.writers.emplace(head.term, head.writer).first->second == head.writer, "term ", head.term,
          " has two leaders");
  if (head.revision == 0) return;
  const std::string* const stored = world_.store.table().value(keys.head());
  require(stored != nullptr, "a deposed leader has appended to its log");
  const LogHead last = LogHead::decode(*stored);
  require(head.revision == last.revision + 1 && head.index >= last.index && !last.is_superseded,
          "the head of the log has not moved forward");
  if (head.is_challenged && !last.is_challenged) ++world_.tally["challenges"];
  if (head.is_vacant && !last.is_vacant) ++world_.tally["leaders that resigned when challenged"];
  if (head.snapshot_id != last.snapshot_id) {
    ++world_.tally["snapshots"];
    std::vector<std::string> chunks;
    for (const std::string& key : snapshot_keys(keys, head)) {
      require(world_.store.table().value(key) != nullptr, "the head names a snapshot that is not there");
      chunks.push_back(*world_.store.table().value(key));
    }
    check_log(generation, decode_snapshot(chunks), true);
  }
  check_log(generation, head.entries, true);
  if (!head.is_superseded) return;
  ++world_.tally["elastic jobs that were found dead"];
  for (const auto& [rank, holders] : job.holders) {
    require(!job.standing.is_alive(rank) || has_cause_to_lose(*holders.back(), generation), "the job of ",
            holders.back()->name(), " is taken for dead without cause");
  }
}

void Invariants::on_barrier_passed(const Process& process) {
  ++world_.tally["barriers passed"];
  for (int rank = 0; rank < world_.shape.size; ++rank) {
    const Process* const member = find_member(process.generation, {rank, 0});
    require(member != nullptr && member->program.barriers_entered >= process.program.barriers_entered,
            process.name(), " has passed a barrier that rank ", rank, " has not entered");
  }
}

// Causes.

bool Invariants::has_cause_to_lose(const Process& victim, const std::string& generation) const {
  if (victim.has_ended || victim.program.is_leaving || (victim.view && victim.view->is_over())) return true;
  if (victim.generation != generation) return true;
  const std::string* const announced = world_.store.table().value(JobKeys::kMaster);
  const bool is_replaced = announced == nullptr || Member::decode(*announced).generation != generation;
  if (is_replaced && (victim.rank() == 0 || world_.shape.is_elastic)) return true;
  const std::string* const head = world_.store.table().value(JobKeys(generation).head());
  if (head != nullptr && LogHead::decode(*head).is_superseded) return true;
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
