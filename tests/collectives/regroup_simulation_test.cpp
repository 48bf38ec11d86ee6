// Whole jobs of RegroupMachine on one thread, from a seed. Messages are delayed, dropped and repeated, views
// reach workers at different times, latecomers join, and any process dies at any step. ROLLCALL_REGROUP_SEEDS
// raises the number of seeds.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <set>

#include "base/text.h"
#include "rpc/collectives/members.h"
#include "rpc/collectives/regroup_machine.h"
#include "rpc/collectives/timings.h"

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;
using Millis = std::chrono::milliseconds;

class SimulatedRegroups {
 public:
  /// Without faults, the job has 22 founders that do nothing but regroup.
  SimulatedRegroups(unsigned seed, bool has_faults)
      : random_(seed),
        has_faults_(has_faults),
        founders_(!has_faults ? 22 : 1 + pick(one_in(8) ? 23 : 7)),
        is_elastic_(!one_in(3)),
        uses_min_size_(has_faults && one_in(4)),
        drops_one_in_(has_faults && one_in(2) ? 3 + pick(40) : 0),
        slow_one_in_(2 << pick(6)) {}

  /// Throws std::runtime_error at the first violation.
  void run() {
    for (int rank = 0; rank < founders_; ++rank) start({rank, 0});
    for (int faults = has_faults_ ? pick(7) : 0; faults > 0; --faults) {
      after(pick_time(kFaultsEnd), [this] { kill(processes_[pick(std::ssize(processes_))]); });
      if (is_elastic_ && one_in(2))
        after(pick_time(kFaultsEnd), [this] { admit(next_rank_ += 1 + pick(2)); });
    }
    after(kWorkEnds, [this] { check_nobody_is_held_up(); });
    while (!events_.empty() && now_ < TimePoint(kWorkEnds + 30s)) {
      const auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
    check_the_end();
  }

  int groups() const { return static_cast<int>(groups_.size()); }
  int messages(RegroupMessage::Kind kind) { return messages_[kind]; }

 private:
  static constexpr Millis kFaultsEnd = 1500ms, kWorkEnds = 6s, kRejoinTimeout = 700ms;

  struct SimulatedProcess {
    ProcessId id;
    std::shared_ptr<const View> view;
    RegroupMachine machine;
    bool is_dead = false;
    bool is_lost = false;  // In the log. A frozen process may go on for a while after that.
    int calls = 0;
    int min_size = 0;
    std::optional<TimePoint> waiting_since{};
    std::optional<TimePoint> in_shutdown_since{};
    bool has_given_up_a_wait = false;
    std::set<GroupSequence> returned{};
    GroupSequence abandoned{};

    bool is_out() const { return is_dead || is_lost; }
  };

  int pick(std::int64_t below) { return static_cast<int>(random_() % below); }
  bool one_in(int count) { return count != 0 && pick(count) == 0; }
  Millis pick_time(Millis below) { return Millis(pick(below.count())); }
  Millis pick_delay() { return pick_time(may_fail() && one_in(slow_one_in_) ? 300ms : 4ms); }
  bool may_fail() const { return has_faults_ && now_ < TimePoint(kFaultsEnd); }
  void after(Millis delay, std::function<void()> event) { events_.emplace(now_ + delay, std::move(event)); }

  void later(SimulatedProcess& process, Millis delay, std::function<void()> step) {
    after(delay, [this, &process, step = std::move(step)] {
      if (!process.is_dead) step();
      if (!process.is_dead) flush(process);
    });
  }

  SimulatedProcess& find(int rank, int incarnation) {
    return *std::ranges::find(processes_, ProcessId{rank, incarnation}, &SimulatedProcess::id);
  }

  void require(bool holds, const SimulatedProcess& process, const char* otherwise) const {
    if (holds) return;
    throw std::runtime_error(concat("after ", Duration(now_.time_since_epoch()), ", incarnation ",
                                    process.id.incarnation, " of rank ", process.id.rank, ' ', otherwise));
  }

  // Membership.

  void start(const ProcessId& id) {
    Roster::Founders founders;
    for (int rank = 0; rank < founders_; ++rank) {
      founders.workers.push_back({concat("worker", rank), rank});
      founders.hosts.push_back(0);
      if (is_elastic_) founders.nonces.push_back(rank + 1);
    }
    if (is_elastic_) founders.host_hashes = {1};
    View view{.epoch = kFoundingIndex, .own_rank = id.rank};
    view.roster = std::make_shared<Roster>(std::move(founders), -1);
    view.founders = founders_;
    view.is_elastic = view.can_elect = is_elastic_;
    if (id.rank >= founders_ || id.incarnation > 0) {
      for (const LogEntry& entry : log_) apply(view, entry);
    }
    const auto first = std::make_shared<const View>(view);
    SimulatedProcess& process = processes_.emplace_back(SimulatedProcess{id, first, {first, kRejoinTimeout}});
    const bool is_server = has_faults_ && one_in(6);
    later(process, pick_delay(), [=, this, &process] { is_server ? shut_down(process) : enter(process); });
    if (has_faults_ && one_in(10)) later(process, pick_time(kFaultsEnd), [&] { shut_down(process); });
  }

  static void apply(View& view, const LogEntry& entry) {
    view.epoch = entry.index;
    if (entry.kind == LogEntry::Kind::lost) return view.losses.push_back({entry.process.rank, "killed"});
    const auto roster = std::make_shared<Roster>(*view.roster);
    roster->admit(entry);
    view.roster = roster;
    std::erase_if(view.losses, [&](const Loss& loss) { return loss.rank == entry.process.rank; });
  }

  void publish(SimulatedProcess& process, View view) {
    process.view = std::make_shared<const View>(std::move(view));
    process.machine.set_view(process.view);
    if (process.view->is_lost(process.id.rank) ||
        process.view->incarnation(process.id.rank) != process.id.incarnation)
      process.is_dead = true;
  }

  void catch_up(SimulatedProcess& process, std::uint64_t epoch) {
    if (process.view->epoch >= epoch) return;
    View view = *process.view;
    while (view.epoch < epoch && !view.is_lost(process.id.rank))
      apply(view, log_[view.epoch - kFoundingIndex]);
    publish(process, std::move(view));
  }

  void append(LogEntry::Kind kind, const ProcessId& id) {
    const std::uint64_t index = kFoundingIndex + log_.size() + 1;
    log_.push_back({.index = index, .kind = kind, .process = id, .latecomer = {concat("worker", id.rank)}});
    for (SimulatedProcess& process : processes_)
      later(process, pick_time(one_in(4) ? 400ms : 10ms), [=, this, &process] { catch_up(process, index); });
  }

  void admit(int rank) {
    const auto earlier = std::ranges::count(processes_, rank, [](const auto& each) { return each.id.rank; });
    append(LogEntry::Kind::joined, {rank, static_cast<int>(earlier)});
    start(log_.back().process);
  }

  // A fixed job has no log after rank 0's death. A worker then finds another dead only by waiting for it.
  bool has_leader() const { return is_elastic_ || !processes_[0].is_dead; }

  void notice_death(SimulatedProcess& process, const SimulatedProcess& dead) {
    if (has_leader() || !dead.is_dead) return;
    later(process, pick_time(200ms), [this, &process, rank = dead.id.rank] {
      catch_up(process, kFoundingIndex + log_.size());
      View view = *process.view;
      if (!view.is_lost(rank)) view.losses.push_back({rank, "killed", false});
      publish(process, std::move(view));
    });
  }

  void kill(SimulatedProcess& victim) {
    if (victim.is_out()) return;
    const bool is_frozen = is_elastic_ && one_in(3);
    victim.is_dead = !is_frozen;
    victim.is_lost = is_frozen;
    for (SimulatedProcess& process : processes_) {
      if (victim.id.rank == 0) notice_death(process, victim);
    }
    after(is_frozen ? 0ms : pick_delay(), [this, id = victim.id] {
      if (!has_leader()) return;
      append(LogEntry::Kind::lost, id);
      if (is_elastic_ && !one_in(3)) after(pick_time(one_in(2) ? 500ms : 5ms), [=, this] { admit(id.rank); });
    });
  }

  // The network.

  void flush(SimulatedProcess& process) {
    bool has_told_of_group = false;
    for (const RegroupSend& send : process.machine.flush(now_)) {
      using Kind = RegroupMessage::Kind;
      ++messages_[send.message.kind];
      has_told_of_group |= send.message.kind == Kind::decision || send.message.kind == Kind::renewed;
      SimulatedProcess& receiver = find(send.to.rank, send.to.incarnation);
      notice_death(process, receiver);
      if (!may_fail() || !one_in(drops_one_in_)) transmit(process, receiver, send.message);
      if (may_fail() && one_in(30)) transmit(process, receiver, send.message);
    }
    if (process.waiting_since && process.machine.state() != RegroupState::waiting) end_wait(process);
    if (has_told_of_group && may_fail() && one_in(20)) kill(process);
  }

  void transmit(const SimulatedProcess& sender, SimulatedProcess& receiver, const RegroupMessage& message) {
    // A renewal that comes late is the likeliest to meet a rival group.
    const bool is_late = message.kind == RegroupMessage::Kind::renewed && may_fail() && one_in(10);
    later(receiver, is_late ? pick_time(400ms) : pick_delay(), [=, this, &sender, &receiver] {
      if (sender.is_dead && one_in(2)) return;
      catch_up(receiver, sender.view->roster->joined_at(sender.id.rank));
      if (!receiver.is_dead) receiver.machine.receive(sender.id, message);
    });
  }

  // The application: regroup, one collective, some work, and again.

  void enter(SimulatedProcess& process) {
    if (process.in_shutdown_since) return;
    if (now_ >= TimePoint(kWorkEnds)) return shut_down(process);
    process.min_size = uses_min_size_ ? 1 + pick(founders_ + 1) : 1;
    process.waiting_since = now_;
    process.abandoned = process.machine.group().sequence;
    process.machine.enter(process.min_size);
    repeat_after(process, kFirstRegroupRepeat, ++process.calls);
  }

  void repeat_after(SimulatedProcess& process, Millis delay, int call) {
    later(process, delay, [=, this, &process] {
      if (process.calls != call || !process.waiting_since) return;
      if (may_fail() && !uses_min_size_ && one_in(20)) return give_up(process);
      process.machine.repeat();
      repeat_after(process, kRegroupRepeat, call);
    });
  }

  void give_up(SimulatedProcess& process) {
    process.has_given_up_a_wait = true;
    process.waiting_since.reset();
    process.machine.withdraw();
    later(process, pick_delay(), [&] { enter(process); });
  }

  void shut_down(SimulatedProcess& process) {
    if (process.in_shutdown_since) return;
    process.has_given_up_a_wait |= std::exchange(process.waiting_since, std::nullopt).has_value();
    process.in_shutdown_since = now_;
    process.machine.enter_shutdown();
  }

  void end_wait(SimulatedProcess& process) {
    const NumberedGroup group = process.machine.group();
    if (group.sequence == process.abandoned) {
      check_refusal(process);
      process.waiting_since.reset();
      return later(process, pick_delay(), [&] { one_in(2) ? enter(process) : shut_down(process); });
    }
    check_group(process, group);
    process.waiting_since.reset();
    process.returned.insert(group.sequence);
    later(process, 0ms, [=, this, &process] { run_collective(process, group); });
  }

  // It ends once every member has begun it, or one is known never to.
  void run_collective(SimulatedProcess& process, const NumberedGroup& group) {
    bool all_have_begun = true;
    bool has_failed = false;
    for (std::size_t i = 0; i < group.ranks.size(); ++i) {
      const SimulatedProcess& member = find(group.ranks[i], group.incarnations[i]);
      has_failed |= !is_living(*process.view, member.id) || member.in_shutdown_since;
      if (member.returned.contains(group.sequence)) continue;
      all_have_begun = false;
      notice_death(process, member);
    }
    if (!all_have_begun && !has_failed)
      return later(process, 20ms, [=, this, &process] { run_collective(process, group); });
    const Millis work = may_fail() ? pick_delay() : 150ms + pick_time(has_faults_ ? 150ms : 10ms);
    later(process, work, [&] { enter(process); });
  }

  // The checks.

  void check_group(const SimulatedProcess& process, const NumberedGroup& group) {
    require(group.sequence > process.abandoned, process, "got an earlier group");
    require(std::ssize(group.ranks) >= process.min_size, process, "got too small a group");
    const auto [first, is_first] = groups_.emplace(group.sequence, group);
    require(first->second.ranks == group.ranks && first->second.incarnations == group.incarnations, process,
            "disagrees with another on the members of a group");
    for (const SimulatedProcess& other : processes_) {
      const int position = position_in(group.ranks, other.id.rank);
      if (position >= 0 && group.incarnations[position] == other.id.incarnation) {
        require(process.view->epoch >= other.view->roster->joined_at(other.id.rank), process,
                "got a member that it has not heard of");
        require(!is_first || other.waiting_since || other.has_given_up_a_wait || other.is_out() ||
                    process.is_lost,
                other, "is in a group that it has not waited for");
        continue;
      }
      const bool is_founder = other.id.rank < founders_ && other.id.incarnation == 0;
      const bool is_expected =
          (is_founder || !other.returned.empty()) && !other.is_out() && !other.in_shutdown_since;
      require(&other != &process && (!is_expected || process.is_lost), other, "was left out");
    }
  }

  void check_refusal(const SimulatedProcess& process) const {
    const auto has_long_been_in_shutdown = [this](const SimulatedProcess& other) {
      return other.in_shutdown_since && now_ - *other.in_shutdown_since >= kRejoinTimeout;
    };
    require(
        process.min_size > 1 && (!is_elastic_ || std::ranges::any_of(processes_, has_long_been_in_shutdown)),
        process, "was refused without cause");
  }

  // Above all a latecomer, while the others keep renewing their group.
  void check_nobody_is_held_up() const {
    for (const SimulatedProcess& process : processes_) {
      require(uses_min_size_ || process.is_out() || now_ - process.waiting_since.value_or(now_) < 2s, process,
              "is still waiting, long after the last fault");
    }
  }

  void check_the_end() {
    int living = 0;
    int min_size = 0;
    bool any_in_shutdown = false;
    for (const SimulatedProcess& process : processes_) {
      if (process.is_out()) continue;
      ++living;
      min_size = std::max(min_size, process.min_size);
      any_in_shutdown |= process.in_shutdown_since.has_value();
    }
    const bool awaits_latecomer = is_elastic_ && living < min_size && !any_in_shutdown;
    for (const SimulatedProcess& process : processes_) {
      if (process.is_out()) continue;
      require(awaits_latecomer ? process.waiting_since.has_value() : process.in_shutdown_since.has_value(),
              process, "never came to an end");
      for (const GroupSequence& sequence : process.returned) {
        const NumberedGroup& group = groups_[sequence];
        for (std::size_t i = 0; i < group.ranks.size(); ++i) {
          const SimulatedProcess& member = find(group.ranks[i], group.incarnations[i]);
          require(member.is_out() || member.has_given_up_a_wait || member.returned.contains(sequence), member,
                  "never got a group that another survivor got");
        }
      }
    }
  }

  std::mt19937 random_;
  const bool has_faults_;
  const int founders_;
  const bool is_elastic_;
  const bool uses_min_size_;
  const int drops_one_in_;
  const int slow_one_in_;

  TimePoint now_{};
  std::multimap<TimePoint, std::function<void()>> events_;
  LogEntries log_;  // After the founding entries.
  int next_rank_ = founders_ - 1;
  std::deque<SimulatedProcess> processes_;
  std::map<GroupSequence, NumberedGroup> groups_;
  std::map<RegroupMessage::Kind, int> messages_;
};

TEST(RegroupSimulation, MembersAgreeAndEveryWaitEnds) {
  const char* const given = std::getenv("ROLLCALL_REGROUP_SEEDS");
  const unsigned seeds = given != nullptr ? std::stoul(given) : 200;
  int refusals = 0;
  for (unsigned seed = 1; seed <= seeds; ++seed) {
    SimulatedRegroups job(seed, true);
    ASSERT_NO_THROW(job.run()) << "seed " << seed;
    refusals += job.messages(RegroupMessage::Kind::refusal);
  }
  EXPECT_GT(refusals, 0);
}

TEST(RegroupSimulation, AnUnchangedRegroupTakesTwoMessagesAMember) {
  using Kind = RegroupMessage::Kind;
  SimulatedRegroups job(1, false);
  job.run();
  ASSERT_GT(job.groups(), 20);
  EXPECT_EQ(job.messages(Kind::renewed), 21 * (job.groups() - job.messages(Kind::decision) / 21));
  // Only the first group, and the last if some have stopped by then, involve the coordinator.
  EXPECT_LE(job.messages(Kind::decision), 2 * 21);
  EXPECT_LE(job.messages(Kind::ready), 21 * job.groups());
}

}  // namespace
}  // namespace rollcall::detail
