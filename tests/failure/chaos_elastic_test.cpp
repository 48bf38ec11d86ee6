// Elastic jobs under load, whose workers are struck, replaced and added at random. A seed fixes the job and
// the choice of faults, though not the threads' timing. ROLLCALL_CHAOS_SEEDS=FIRST-LAST chooses the seeds.
#include <algorithm>
#include <deque>
#include <iostream>
#include <random>
#include <set>

#include "chaos.h"

namespace rollcall::test {
namespace {

// What the test knows of one process. Workers call each other "RANK.INCARNATION" in their output.
struct ChaosProcess : Process {
  using Process::Process;

  /// What follows `start` on each whole line that begins with it.
  Words lines(const std::string& start) const {
    Words found;
    const std::string text = output();
    for (const std::string_view line :
         detail::split(std::string_view(text).substr(0, text.rfind('\n') + 1), '\n')) {
      if (line.starts_with(start)) found.emplace_back(line.substr(start.size()));
    }
    return found;
  }

  std::string last(const std::string& start) const {
    const Words found = lines(start);
    return found.empty() ? "" : found.back();
  }

  /// Empty until it has joined.
  std::string identity() const { return last("joined as "); }
  bool is_struck() const { return is_killed || was_frozen || is_leaving; }

  int number = 0;
  int rank = -1;  ///< That it asked for, if any.
  bool is_killed = false;
  bool was_frozen = false;
  bool is_stopped = false;
  bool is_leaving = false;
  bool has_rival = false;  ///< Whether another process may have wanted its place while it joined.
};

using Counts = std::map<std::string, long>;

class ElasticChaosJob {
 public:
  explicit ElasticChaosJob(unsigned seed) : seed_(seed), random_(seed) {}

  Counts run() {
    try {
      start();
      for (int count = 2 + below(5); count > 0; --count) strike();
      settle();
      finish();
      check_histories();
      for (const ChaosProcess& process : processes_) check_result(process);
      check_calls();
    } catch (const std::exception& error) {
      problems_ += concat(error.what(), '\n');
    }
    ++counts_["jobs"];
    if (!problems_.empty()) ADD_FAILURE() << "seed " << seed_ << ": " << problems_ << story();
    return counts_;
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  ChaosProcess& witness() { return processes_[witness_]; }

  void note(const std::string& kind, const ChaosProcess& process) {
    ++counts_[kind];
    actions_ += concat("\nat ", Duration(Clock::now() - started_), ", ", kind, ": process ", process.number);
  }

  void start() {
    variables_ = {
        {"ROLLCALL_ELASTIC", "1"},
        {"ROLLCALL_WORLD_SIZE", concat(founders_)},
        {"ROLLCALL_MASTER", concat("tcp://", port_.endpoint(), witness_ != 0 ? "?hosted=true" : "")},
        {"ROLLCALL_TRANSPORT", std::array{"auto", "tcp", "capnp"}[below(3)]},
        {"ROLLCALL_TOKEN", below(2) == 0 ? "" : "secret"},
        {"ROLLCALL_WINDOW_BYTES", below(3) == 0 ? "16KiB" : ""},
        {"ROLLCALL_REJOIN_TIMEOUT", below(2) == 0 ? "0" : "100ms"},
        {"ROLLCALL_HANDSHAKE_TIMEOUT", "3"}};
    // Even without freezes: a new leader that hears less than half of the job waits for a share of this.
    if (seed_ % 3 == 2)
      variables_ = variables_ + Environment{{"ROLLCALL_TLS", "1"}, {"ROLLCALL_TOKEN", "secret"}};
    variables_["ROLLCALL_PEER_TIMEOUT"] = std::to_string(kPeerTimeout.count() * (has_freezes_ ? 1 : 6));
    if (witness_ != 0) {
      store_.emplace(command({"store", "serve", "--listen", port_.endpoint()}), variables_);
      store_->await("listening on");
    }
    for (int rank = 0; rank < founders_; ++rank) launch(rank);
    // In one job of five, a founder dies at about the time at which the job is founded.
    if (below(5) == 0) {
      std::this_thread::sleep_for(1ms * below(60));
      ChaosProcess& victim = processes_[(witness_ + 1 + below(founders_ - 1)) % founders_];
      kill(victim);
      note("replacements", launch(victim.rank));
    }
    for (ChaosProcess& process : processes_) {
      if (!process.is_killed) process.await("joined as ");
    }
  }

  // With -1, the job chooses the rank. `by_name` gives it the rank's name instead of its number.
  ChaosProcess& launch(int rank, bool by_name = false) {
    Environment own{{"CHAOS_PROCESS", concat(processes_.size())}};
    if (rank >= 0 && by_name) own["ROLLCALL_NAME"] = concat("worker", rank);
    if (rank >= 0 && !by_name) own["ROLLCALL_RANK"] = concat(rank);
    ChaosProcess& process = processes_.emplace_back(
        Words{built_program("chaos_worker"), ledger_path_, concat(seed_), concat(port_.port())},
        variables_ + own);
    process.number = static_cast<int>(processes_.size()) - 1;
    process.rank = rank;
    for (ChaosProcess& other : processes_) {
      if (&other == &process || other.is_killed || !other.is_running() || rank < 0) continue;
      // An added worker may be given the rank that this one asks for.
      if (rank_of(other) == rank || (rank_of(other) < 0 && rank >= founders_))
        other.has_rival = process.has_rival = true;
    }
    return process;
  }

  static int rank_of(const ChaosProcess& process) {
    const std::string identity = process.identity();
    return identity.empty() ? process.rank : std::stoi(identity);
  }

  // Any process but the witness that has not been struck yet, and as often as not the leader. Null if none.
  ChaosProcess* choose_victim() {
    const bool wants_leader = below(2) == 0;
    const int choice = below(1000);
    const std::string leader = witness().last("leader ");
    std::vector<ChaosProcess*> candidates;
    for (ChaosProcess& process : processes_) {
      if (process.number == witness_ || process.is_struck() || !process.is_running()) continue;
      if (wants_leader && process.identity() == leader) return &process;
      candidates.push_back(&process);
    }
    return candidates.empty() ? nullptr : candidates[choice % candidates.size()];
  }

  void note_departure(const std::string& kind, const ChaosProcess& victim) {
    note(kind, victim);
    if (!victim.identity().empty() && victim.identity() == witness().last("leader "))
      ++counts_["leaders struck"];
  }

  void kill(ChaosProcess& victim) {
    note_departure("kills", victim);
    victim.is_killed = true;
    victim.signal(SIGKILL);
  }

  void thaw(ChaosProcess& process) {
    if (!std::exchange(process.is_stopped, false)) return;
    note("thaws", process);
    process.signal(SIGCONT);
  }

  void strike() {
    std::this_thread::sleep_for(1ms * below(60));
    const int kind = below(10);
    ChaosProcess* const victim = choose_victim();
    if (kind == 0 || victim == nullptr) {
      // Some skip ranks. Those are far enough apart for the workers that name none to fit in between.
      return note("additions", launch(below(3) == 0 ? 8 * ++skips_ + founders_ : -1));
    }
    if (kind == 1) {
      note("broken connections", *victim);
      return victim->tell(std::string(1, below(2) == 0 ? kResetStore : static_cast<char>(' ' + below(90))));
    }
    if (kind <= 3) {
      note_departure("leaves", *victim);
      victim->is_leaving = true;
      victim->tell(std::string(1, kLeave));
    } else if (kind <= 6 && has_freezes_) {
      note_departure("freezes", *victim);
      victim->was_frozen = victim->is_stopped = true;
      victim->signal(SIGSTOP);
    } else {
      kill(*victim);
    }
    replace(*victim);
  }

  // Most places get a successor, before or after the job has noticed that they are empty, and some get two.
  void replace(ChaosProcess& victim) {
    const int claimants = std::array{0, 1, 1, 1, 1, 2}[below(6)];
    std::this_thread::sleep_for(1ms * (below(2) == 0 ? 0 : below(60)));
    for (int i = 0; i < claimants && rank_of(victim) >= 0; ++i) {
      note("replacements", launch(rank_of(victim), below(4) == 0 && !victim.identity().empty()));
    }
    // Some of the frozen come back, just as they are being given up.
    if (victim.is_stopped && below(3) == 0) {
      std::this_thread::sleep_for(kPeerTimeout * (0.7 + below(600) / 1000.0));
      thaw(victim);
    }
  }

  // Whether every process that runs has joined, and sees exactly those that run as the job's members.
  bool all_agree() const {
    std::set<std::pair<int, std::string>> running;
    std::set<std::string> views;
    for (const ChaosProcess& process : processes_) {
      if (process.is_killed || process.is_stopped || !process.is_running()) continue;
      if (process.identity().empty() || process.is_leaving) return false;
      if (!running.emplace(rank_of(process), process.identity()).second) return false;
      views.insert(process.last("members "));
    }
    std::string members;
    for (const auto& [rank, identity] : running) members += identity + ' ';
    return views == std::set{members};
  }

  void settle() {
    for (ChaosProcess& process : processes_) {
      // One that woke up later, and had not joined, would wait for another job.
      if (process.identity().empty() || process.is_killed) thaw(process);
    }
    await_condition("all to agree on the members", [&] { return all_agree(); });
    for (ChaosProcess& process : processes_) {
      if (process.is_stopped && below(2) == 0) thaw(process);
    }
    await_condition("the replaced to give up", [&] { return all_agree(); });

    for (ChaosProcess& process : processes_) {
      if (process.is_killed || process.is_stopped || !process.is_running()) continue;
      members_.push_back(&process);
      process.tell(std::string(1, kCallEveryone));
    }
    for (ChaosProcess* const member : members_) {
      const std::string unreached = member->await("called everyone");
      if (!unreached.empty() && !has_freezes_)
        problems_ += concat("process ", member->number, unreached, '\n');
    }
  }

  // In one job of three, a worker dies while the job drains.
  void finish() {
    for (const ChaosProcess& process : processes_) process.tell(std::string(1, kShutDown));
    if (ChaosProcess* const victim = choose_victim(); victim != nullptr && below(3) == 0) {
      std::this_thread::sleep_for(1ms * below(30));
      kill(*victim);
      has_late_kill_ = true;
    }
    for (ChaosProcess& process : processes_) {
      if (!process.is_stopped) process.wait();
    }
    // Those that slept through the job's end must find their own way out too.
    for (ChaosProcess& process : processes_) thaw(process);
    for (ChaosProcess& process : processes_) process.wait();
  }

  // The witness has seen the job's whole history. Every other worker must have seen a stretch of it.
  void check_histories() {
    const Words whole = witness().lines("event ");
    std::map<std::string, const ChaosProcess*> holders;
    for (const ChaosProcess& process : processes_) {
      const std::string identity = process.identity();
      if (identity.empty()) continue;
      const auto expect = [&](bool holds, const char* problem) {
        if (!holds) problems_ += concat("process ", process.number, " (", identity, ") ", problem, '\n');
      };
      expect(holders.emplace(identity, &process).second, "has the rank and incarnation of another");
      const bool is_lost = std::ranges::count(whole, "lost " + identity) != 0;
      const bool is_member = std::ranges::count(members_, &process) != 0;
      expect(is_lost || is_member, "went unnoticed");
      // Where peer_timeout is short, a busy machine may freeze any worker.
      expect(!is_lost || process.is_struck() || has_freezes_, "was lost without cause");

      const bool is_founder = identity.ends_with(".0") && rank_of(process) < founders_;
      expect(is_founder == (std::ranges::count(whole, "joined " + identity) == 0),
             "is not known to the witness as what it is");
      expect(has_seen_its_stretch(process, whole, is_member && !is_lost && !process.is_killed),
             "has seen another history than the witness");
    }
  }

  bool has_seen_its_stretch(const ChaosProcess& process, const Words& whole, bool to_the_end) const {
    const std::string own_loss = "lost " + process.identity();
    Words seen = process.lines("event ");
    seen.erase(std::ranges::find(seen, own_loss), seen.end());
    // One that wakes up after the job's end finds that the store's host has gone, and then judges alone.
    if (witness_ == 0) seen.erase(std::ranges::find(seen, "lost 0.0"), seen.end());

    const auto joined = std::ranges::find(whole, "joined " + process.identity());
    const auto end = std::ranges::find(whole, own_loss);
    const auto matches_from = [&](Words::const_iterator begin) {
      // A latecomer is first told of the places that are empty.
      const auto first = std::ranges::find_if(seen, [&](const std::string& event) {
        return !event.starts_with("lost") || std::find(whole.begin(), begin, event) == begin;
      });
      const auto [own, witnessed] = std::mismatch(first, seen.end(), begin, end);
      if (own != seen.end() && witnessed != end) return false;
      // Only a loss that comes as the job ends may be missed, by either of the two.
      const int slack = has_late_kill_ || has_freezes_ ? 1 : 0;
      return (end != whole.end() || seen.end() - own <= slack) && (!to_the_end || end - witnessed <= slack);
    };
    if (joined == whole.end()) return matches_from(whole.begin());

    // A latecomer's first view may already hold what came just after its own arrival.
    const Words views = process.lines("members ");
    const auto is_in_first_view = [&](const std::string& event) {
      const std::string worker = event.substr(event.find(' ') + 1);
      if (views.empty()) return true;
      const bool is_listed = (' ' + views.front()).find(' ' + worker + ' ') != std::string::npos;
      return event.starts_with("lost") ? !is_listed
                                       : is_listed || std::ranges::count(whole, "lost " + worker) != 0;
    };
    for (auto begin = joined + 1;; ++begin) {
      if (matches_from(begin)) return true;
      if (begin == end || !is_in_first_view(*begin)) return false;
    }
  }

  // The founders whose last holder was lost, and not by its own wish, before the job began to drain.
  bool has_empty_place() const {
    for (int rank = 0; rank < founders_; ++rank) {
      const auto holds = [&](const ChaosProcess* process) { return rank_of(*process) == rank; };
      if (std::ranges::any_of(members_, holds)) continue;
      const auto may_have_left = [&](const ChaosProcess& process) {
        return holds(&process) && process.is_leaving;
      };
      if (std::ranges::none_of(processes_, may_have_left)) return true;
    }
    return false;
  }

  void check_result(const ChaosProcess& process) {
    if (process.is_killed) return;
    const std::string result = process.last("result ");
    const bool is_ok = result.starts_with("ok|");
    const bool is_loss = result.starts_with("worker_lost|");
    bool is_right = is_ok || is_loss;
    if (process.identity().empty()) {
      is_right =
          (result.starts_with("join_conflict|") && process.has_rival) || (is_loss && process.was_frozen);
      ++counts_["refusals"];
    } else if (has_freezes_) {
      // Whoever was given up while it slept must say so.
      if (std::ranges::count(members_, &process) == 0 && !process.is_leaving) is_right = is_loss;
    } else if (process.is_leaving) {
      is_right = is_ok;
    } else if (has_empty_place()) {
      is_right = is_loss;
    } else if (is_loss) {
      const auto is_blamed = [&](const ChaosProcess& victim) {
        const bool is_replaced = std::ranges::any_of(members_, [&](const ChaosProcess* member) {
          return !member->is_killed && rank_of(*member) == rank_of(victim);
        });
        return victim.is_killed && !is_replaced && rank_of(victim) < founders_ &&
               result.starts_with(concat("worker_lost|worker", rank_of(victim), '|'));
      };
      is_right = std::ranges::any_of(processes_, is_blamed);
    }
    if (!is_right) problems_ += concat("process ", process.number, " ended with '", result, "'\n");
  }

  void check_calls() {
    const LedgerCheck check =
        check_ledger(*ledger_, [&](int caller) { return processes_.at(caller).is_killed; });
    problems_ += check.problems;
    counts_["calls"] += ledger_->calls;
    counts_["acknowledged"] += check.acknowledged;
    counts_["processes"] += static_cast<long>(processes_.size());
    for (ChaosProcess& process : processes_) {
      if (const int status = process.wait(); status != 0 && !process.is_killed)
        problems_ += concat("process ", process.number, " ended with status ", status, '\n');
    }
  }

  std::string story() const {
    std::string text;
    for (const auto& [name, value] : variables_) text += concat(name, '=', value, ' ');
    text += concat("\nthe witness is process ", witness_, actions_);
    for (const ChaosProcess& process : processes_) {
      text += concat("\n--- process ", process.number, ", asking for rank ", process.rank, ":\n",
                     process.output());
    }
    return text;
  }

  const unsigned seed_;
  std::mt19937 random_;
  const int founders_ = 2 + below(4);
  const bool has_freezes_ = below(3) == 0;

  // The one founder that is never struck. If that is rank 0, it hosts the store.
  const int witness_ = below(6) == 0 ? 0 : 1 + below(founders_ - 1);

  const detail::TimePoint started_ = Clock::now();
  const TemporaryFolder folder_;
  const std::string ledger_path_ = folder_.path() / "ledger";
  const std::shared_ptr<Ledger> ledger_ = Ledger::open(ledger_path_);
  const ReservedPort port_;
  Environment variables_;
  std::optional<Process> store_;
  std::deque<ChaosProcess> processes_;  // In the order in which they were started.
  std::vector<ChaosProcess*> members_;  // Those that were in the job once it had settled.
  int skips_ = 0;
  bool has_late_kill_ = false;
  Counts counts_;
  std::string actions_;
  std::string problems_;
};

TEST(ElasticChaos, NoCallRunsTwiceEveryFutureEndsAndAllAgreeOnWhoCameAndWent) {
  std::mutex mutex;
  Counts total;
  for_each_chaos_seed(kSanitized ? "1-2" : "1-8", [&](unsigned seed) {
    const Counts counts = ElasticChaosJob(seed).run();
    const std::lock_guard lock(mutex);
    for (const auto& [kind, count] : counts) total[kind] += count;
  });
  for (const auto& [kind, count] : total) std::cout << count << ' ' << kind << '\n';
  EXPECT_GT(total["acknowledged"], 0);
}

}  // namespace
}  // namespace rollcall::test
