// Jobs under load, struck at random. A seed fixes the job and the faults, though not the threads' timing.
// ROLLCALL_CHAOS_SEEDS=FIRST-LAST chooses the seeds.
#include <algorithm>
#include <atomic>
#include <iostream>
#include <random>
#include <set>

#include "chaos.h"

namespace rollcall::test {
namespace {

struct Fault {
  enum Kind { kill, freeze, pause, sever, store_reset, outage, thaw };

  Kind kind;
  int rank;
  Duration delay;  // After the one before.
};

struct Tally {
  std::atomic<long> jobs{0}, deep_jobs{0}, workers{0}, calls{0}, acknowledged{0};
  std::array<std::atomic<long>, 7> faults{};
};

constexpr int kHosts = 3;

class ChaosJob {
 public:
  ChaosJob(unsigned seed, bool has_namespaces) : seed_(seed), random_(seed) {
    for (int count = 1 + below(3); count > 0; --count) {
      Fault fault{static_cast<Fault::Kind>(below(6)), below(size_), 1ms * below(150)};
      if (fault.kind == Fault::outage && !has_namespaces) fault.kind = Fault::store_reset;
      // Only rank 1 and its children are in the second level of the watch tree.
      if (is_deep_ && below(3) != 0) fault.rank = std::array{1, 33, 34}[below(3)];
      faults_.push_back(fault);
      if (fault.kind == Fault::pause) faults_.push_back({Fault::thaw, fault.rank, 1ms * below(100)});
      if (fault.kind == Fault::sever)
        faults_.insert(faults_.end(), below(4), {Fault::sever, below(size_), 5ms});
    }
    // Half of the frozen come back, some just as they are being given up.
    for (const Fault& fault : std::vector(faults_)) {
      if (fault.kind == Fault::freeze && below(2) == 0)
        faults_.push_back({Fault::thaw, fault.rank, short_timeout() * (0.7 + below(800) / 1000.0)});
    }
  }

  void run(Tally& tally) {
    try {
      start();
      for (const Fault& fault : faults_) strike(fault);
      check_exits();
      check_calls(tally);
    } catch (const std::exception& error) {
      problems_ += concat(error.what(), '\n');
    }
    ++tally.jobs;
    tally.deep_jobs += is_deep_ ? 1 : 0;
    tally.workers += size_;
    for (const Fault& fault : faults_) ++tally.faults[fault.kind];
    if (!problems_.empty()) ADD_FAILURE() << "seed " << seed_ << ": " << problems_ << story();
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  bool has(Fault::Kind kind) const { return std::ranges::count(faults_, kind, &Fault::kind) != 0; }

  // So many workers need longer to get a turn on a small machine.
  Duration short_timeout() const { return is_deep_ ? 5s : kPeerTimeout; }

  // A job with an outage is spread over three hosts.
  Words on_host_of(int rank, const Words& command) const {
    return network_ ? network_->on(rank % kHosts, command) : command;
  }

  void start() {
    if (has(Fault::outage)) network_.emplace(kHosts);
    const std::string master = network_ ? concat(Network::address(0), ':', port_.port()) : port_.endpoint();
    const bool is_separate = below(3) == 0;
    variables_ = {{"ROLLCALL_WORLD_SIZE", concat(size_)},
                  {"ROLLCALL_MASTER", concat("tcp://", master, is_separate ? "?hosted=true" : "")},
                  {"ROLLCALL_TRANSPORT", std::array{"auto", "tcp", "capnp"}[below(3)]},
                  {"ROLLCALL_TOKEN", below(2) == 0 ? "" : "secret"},
                  {"ROLLCALL_WINDOW_BYTES", below(3) == 0 ? "16KiB" : ""},
                  {"ROLLCALL_HANDSHAKE_TIMEOUT", "3"}};
    // The 35 workers of a deep job all connect to each other. On a small machine, so many key exchanges can
    // outlast this test's short timeouts.
    if (seed_ % 3 == 2 && !is_deep_)
      variables_ = variables_ + Environment{{"ROLLCALL_TLS", "1"}, {"ROLLCALL_TOKEN", "secret"}};
    if (has(Fault::freeze)) variables_["ROLLCALL_PEER_TIMEOUT"] = std::to_string(short_timeout().count());
    // One job in five is struck from its first moment, and the rest once they work.
    const bool strikes_early = below(5) == 0;
    if (strikes_early) {
      variables_["ROLLCALL_JOIN_TIMEOUT"] = "2";
      faults_.front().delay /= 4;
    }
    if (is_separate) {
      store_.emplace(on_host_of(0, command({"store", "serve", "--listen", master})), variables_);
      store_->await("listening on");
    }
    for (int rank = 0; rank < size_; ++rank) {
      workers_.push_back(std::make_unique<Process>(
          on_host_of(rank,
                     {built_program("chaos_worker"), ledger_path_, concat(seed_), concat(port_.port())}),
          variables_ + Environment{{"ROLLCALL_RANK", concat(rank)}}));
    }
    if (strikes_early) return;
    for (const auto& worker : workers_) worker->await("joined");
    has_joined_ = true;
  }

  void strike(const Fault& fault) {
    std::this_thread::sleep_for(fault.delay);
    const Process& worker = *workers_[fault.rank];
    switch (fault.kind) {
      case Fault::kill:
        killed_.insert(fault.rank);
        return worker.signal(SIGKILL);
      case Fault::freeze:
      case Fault::pause:
        stopped_.insert(fault.rank);
        return worker.signal(SIGSTOP);
      case Fault::thaw:
        // SIGCONT can hang the leak check of a worker that is running, and just then exiting.
        if (stopped_.erase(fault.rank) != 0) worker.signal(SIGCONT);
        return;
      case Fault::sever:
        return worker.tell(std::string(1, static_cast<char>(' ' + below(90))));
      case Fault::store_reset:
        return worker.tell(std::string(1, kResetStore));
      case Fault::outage:
        return network_->drop_for(fault.rank % kHosts, 1ms * (50 + below(1200)));
    }
  }

  void check_exits() {
    for (int rank = 0; rank < size_; ++rank) {
      if (!killed_.contains(rank) && !stopped_.contains(rank)) check_exit(rank);
    }
    // Those that slept through the whole job must find their own way out too.
    for (const int rank : stopped_) workers_[rank]->signal(SIGCONT);
    for (const int rank : stopped_) {
      if (!killed_.contains(rank)) check_exit(rank);
    }
    for (const int rank : killed_) workers_[rank]->wait();
  }

  void check_exit(int rank) {
    if (const int status = workers_[rank]->wait(); status != 0) {
      throw std::runtime_error(concat("rank ", rank, " ended with status ", status));
    }
    // A frozen worker may come back just as it is given up, so then almost any may be blamed.
    if (!has_joined_ || has(Fault::freeze)) return;
    const std::string result = workers_[rank]->await("result ");
    const auto is_blamed = [&](int victim) {
      return result.starts_with(concat("worker_lost|worker", victim, '|'));
    };
    if (!result.starts_with("ok") && std::ranges::none_of(killed_, is_blamed)) {
      problems_ += concat("rank ", rank, " blames the innocent\n");
    }
  }

  void check_calls(Tally& tally) {
    const LedgerCheck check = check_ledger(*ledger_, [&](int rank) { return killed_.contains(rank); });
    problems_ += check.problems;
    tally.acknowledged += check.acknowledged;
    tally.calls += ledger_->calls;
  }

  std::string story() const {
    std::string text;
    for (const auto& [name, value] : variables_) text += concat(name, '=', value, ' ');
    for (const Fault& fault : faults_) {
      text += concat(
          "\nafter ", fault.delay, ", ",
          std::array{"kill", "freeze", "pause", "sever", "reset the store of", "cut off", "thaw"}[fault.kind],
          " rank ", fault.rank);
    }
    for (std::size_t rank = 0; rank < workers_.size(); ++rank) {
      text += concat("\n--- rank ", rank, ":\n", workers_[rank]->output());
    }
    return text;
  }

  const unsigned seed_;
  std::mt19937 random_;
  const bool is_deep_ = seed_ % 20 == 0 && !kSanitized;
  const int size_ = is_deep_ ? 35 : 3 + below(6);
  std::vector<Fault> faults_;
  const TemporaryFolder folder_;
  const std::string ledger_path_ = folder_.path() / "ledger";
  const std::shared_ptr<Ledger> ledger_ = Ledger::open(ledger_path_);
  const ReservedPort port_;
  Environment variables_;
  std::optional<Network> network_;
  std::optional<Process> store_;
  std::vector<std::unique_ptr<Process>> workers_;
  bool has_joined_ = false;
  std::set<int> killed_;
  std::set<int> stopped_;
  std::string problems_;
};

TEST(Chaos, NoCallRunsTwiceEveryFutureEndsAndEverySurvivorExits) {
  const std::string lack =
      missing_program({"ip", "nft", "nsenter", "unshare"}) + Network::why_not_permitted();
  ASSERT_TRUE(lack.empty() || !everything_is_required()) << lack;
  const bool has_namespaces = lack.empty();
  Tally tally;
  for_each_chaos_seed(kSanitized ? "1-8" : "1-24",
                      [&](unsigned seed) { ChaosJob(seed, has_namespaces).run(tally); });
  std::cout << tally.jobs << " jobs, " << tally.deep_jobs << " of them with two levels, " << tally.workers
            << " workers, " << tally.faults[Fault::kill] << " kills, " << tally.faults[Fault::freeze]
            << " freezes, " << tally.faults[Fault::pause] << " pauses, " << tally.faults[Fault::sever]
            << " broken connections, " << tally.faults[Fault::store_reset] << " store resets, "
            << tally.faults[Fault::outage] << " outages, " << tally.calls << " calls, " << tally.acknowledged
            << " acknowledged\n";
  if (tally.jobs >= 8) {
    EXPECT_GT(tally.acknowledged, 0);
  }
}

}  // namespace
}  // namespace rollcall::test
