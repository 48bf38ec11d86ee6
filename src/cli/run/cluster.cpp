// The nodes' keys, all under kNodeKeys:
//
//   node/K             node K's NodeRecord, by which it claims its rank
//   arrived            how many nodes have claimed theirs; the last posts `started`
//   event/I            the job's history; a node posts by claiming the first free index
//   beat/K             a counter that node K raises, and node 0 watches
//   <attempt>/failed   claimed by the node that may post `failed`
//   <attempt>/gone/K   node K has no workers left
//   <attempt>/gone     counts those; the last posts `ended`, and so does node 0 once a node is lost
//   left/K             node K needs the store no more
//   over               the job is over

#include "cli/run/cluster.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <mutex>

#include "base/retry.h"
#include "base/system.h"
#include "cli/run/node_records.h"
#include "net/socket.h"
#include "rendezvous/hosting.h"
#include "store/proxy/proxy.h"

namespace rollcall::detail {
namespace {

constexpr const char* kNodeKeys = "rollcall.run.v1";
constexpr Duration kLingerTime{5};

using Kind = ClusterEvent::Kind;

}  // namespace

class Cluster::Member {
 public:
  explicit Member(Job job) : job_(std::move(job)) {}

  void run() {
    try {
      const TimePoint deadline = deadline_after(job_.join_timeout);
      join(deadline);
      joined_ = true;
      follow_events(deadline);
      leave();
    } catch (const Error& error) {
      const bool lost_master = started_ && error.code() == ErrorCode::unavailable;
      deliver({Kind::aborted, {1, concat(lost_master ? "node 0 is lost: " : "", error.what())}});
    }
    store_.reset();
    has_left_.ring();
  }

  // These are for the supervisor's thread. Tasks run on the member's own.
  void submit(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    interruption_.request_stop();
  }

  void stop() {
    submit([this] { running_ = false; });
    if (joined_) wait_until_ready(has_left_.fd(), POLLIN, deadline_after(kLingerTime));
    leaving_.request_stop();
  }

  int fd() const { return has_events_.fd(); }

  std::vector<ClusterEvent> take_events() {
    const std::lock_guard lock(mutex_);
    has_events_.clear();
    return std::exchange(events_, {});
  }

  Layout layout() const {
    const std::lock_guard lock(mutex_);
    return layout_;
  }

  void post(Kind kind, const Failure& failure = {}) {
    const std::string text = encode_event(kind, failure);
    for (int index = next_event_; !store_->compare_set(concat("event/", index), "", text).swapped;) ++index;
  }

  void post_failure(int attempt, const Failure& failure) {
    if (claim(concat(attempt, "/failed"))) post(Kind::failed, failure);
  }

  void mark_gone(int attempt) {
    store_->set(concat(attempt, "/gone/", job_.node_rank), "");
    if (store_->add(concat(attempt, "/gone"), 1) == job_.nodes) post(Kind::ended, {0, concat(attempt)});
  }

 private:
  struct Pulse {
    std::string count;
    Duration silence{0};
    bool lost = false;
  };

  bool claim(const std::string& key) { return store_->compare_set(key, "", "claimed").swapped; }

  Store::Keys keys_of_all_nodes(const char* kind) const {
    Store::Keys keys(job_.nodes);
    for (int node = 0; node < job_.nodes; ++node) keys[node] = concat(kind, '/', node);
    return keys;
  }

  void deliver(ClusterEvent event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
    has_events_.ring();
  }

  Participant participant() const {
    return {.rank = job_.node_rank,
            .world_size = job_.nodes,
            .token = job_.token,
            .silence_timeout = job_.peer_timeout,
            .single_host = job_.nodes == 1,
            .role = "node",
            .checks_run_id = false};
  }

  void connect(TimePoint deadline) {
    const Participant self = participant();
    master_ = job_.master;
    const OpenedStore opened = master_.port == 0
                                   ? host_store(self, master_, leaving_.get_token())
                                   : open_store_at(self, master_, deadline, leaving_.get_token());
    hosts_store_ = opened.hosts_store;
    if (hosts_store_) master_.host = opened.advertised_host;
    store_ = std::make_shared<PrefixStore>(kNodeKeys, opened.store);
  }

  // Its store stays until its last node has left, and may close at any moment.
  bool reached_previous_job() {
    try {
      return !hosts_store_ && store_->check({"over"});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      return true;
    }
  }

  void join(TimePoint deadline) {
    const NodeRecord own{job_.workers,
                         concat("--nnodes ", job_.nodes, " --max-restarts ", job_.max_restarts,
                                job_.keep_going ? " --keep-going" : ""),
                         concat("host ", host_name(), ", pid ", ::getppid())};
    Retry retry("the previous job to free the master's port", deadline, leaving_.get_token());
    for (connect(deadline); reached_previous_job(); connect(deadline)) {
      store_.reset();
      retry.pause("");
    }
    if (job_.node_rank == 0 && !hosts_store_ && !store_->check({"node/0"})) {
      throw Error(ErrorCode::unavailable, concat("node 0 cannot host the store at ", master_.to_string(),
                                                 ": the port is taken by another store"));
    }
    store_->set(concat("beat/", job_.node_rank), "0");
    const CompareSetResult place = store_->compare_set(concat("node/", job_.node_rank), "", own.encode());
    if (!place.swapped) {
      refuse(concat("--node-rank ", job_.node_rank, " was given twice: to ",
                    NodeRecord::decode(place.value).owner, ", and to ", own.owner));
    }
    const NodeRecord first = NodeRecord::decode(store_->get("node/0", timeout_until(deadline)));
    if (first.settings != own.settings) {
      refuse(concat("node ", job_.node_rank, " (", own.owner, ") has ", own.settings, ", but node 0 (",
                    first.owner, ") has ", first.settings),
             {concat("left/", job_.node_rank)});
    }
    if (store_->add("arrived", 1) < job_.nodes) return;
    std::string counts;
    for (const std::string& record : store_->multi_get(keys_of_all_nodes("node"))) {
      counts += concat(NodeRecord::decode(record).workers, ' ');
    }
    post(Kind::started, {0, counts});
  }

  // A job that is still gathering ends too. One that has started is unharmed, as its first event is taken.
  [[noreturn]] void refuse(const std::string& why, const Store::Keys& farewell = {}) {
    store_->compare_set("event/0", "", encode_event(Kind::aborted, {1, why}));
    for (const std::string& key : farewell) store_->set(key, "");
    throw Error(ErrorCode::join_conflict, why);
  }

  std::string open_way_for_workers() {
    if (job_.nodes == 1) return concat("tcp://", master_.to_string(), "?hosted=true");
    const std::string name = "rollcall-proxy-" + to_hex(random_bytes(8));
    proxy_.emplace(
        name, store_options(participant(), master_, deadline_after(job_.peer_timeout), leaving_.get_token()));
    return concat("parallel://", master_.to_string(), "?hosted=true&proxy=", name);
  }

  void start(std::string_view counts) {
    Layout layout{.master_url = open_way_for_workers(), .master_endpoint = master_.to_string()};
    int node = 0;
    for (const std::string_view count : split(trim(counts), ' ')) {
      if (node++ == job_.node_rank) layout.first_rank = layout.world_size;
      layout.world_size += number_in(count, kMaxWorldSize);
      if (layout.world_size > kMaxWorldSize) {
        throw Error(ErrorCode::invalid_argument,
                    concat("a job can have at most ", kMaxWorldSize, " workers"));
      }
    }
    started_ = true;
    const std::lock_guard lock(mutex_);
    layout_ = std::move(layout);
  }

  void follow_events(TimePoint join_deadline) {
    const Duration interval =
        job_.peer_timeout > forever ? std::min(Duration(1), job_.peer_timeout / 5) : Duration(1);
    Retry gathering("the other nodes", join_deadline, {});
    TimePoint next_tick = job_.nodes == 1 ? kNever : deadline_after(interval);
    for (;;) {
      const std::stop_token interruption = run_tasks();
      if (!running_) return;
      if (const auto event = await_event(next_tick, interruption)) take(*event);
      if (Clock::now() < next_tick) continue;
      next_tick = deadline_after(interval);
      store_->add(concat("beat/", job_.node_rank), 1);
      if (!started_) check_gathering(gathering);
      if (started_ && hosts_store_) check_pulses(interval);
    }
  }

  std::optional<ClusterEvent> await_event(TimePoint deadline, const std::stop_token& interruption) {
    try {
      const std::string text =
          store_->get(concat("event/", next_event_), timeout_until(deadline), interruption);
      ++next_event_;
      return decode_event(text);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::timeout && error.code() != ErrorCode::cancelled) throw;
      return std::nullopt;
    }
  }

  void take(const ClusterEvent& event) {
    if (event.kind == Kind::ended) {
      if (event.failure.text != concat(attempt_)) return;  // Two nodes have posted it.
      ++attempt_;
    }
    try {
      if (event.kind == Kind::started) start(event.failure.text);
    } catch (const Error& error) {
      return post(Kind::aborted, {1, concat("node ", job_.node_rank, " cannot start: ", error.what())});
    }
    deliver(event);
  }

  std::stop_token run_tasks() {
    std::unique_lock lock(mutex_);
    const auto batch = std::exchange(tasks_, {});
    interruption_ = {};
    std::stop_token token = interruption_.get_token();
    lock.unlock();
    for (const auto& task : batch) task();
    return token;
  }

  void check_gathering(Retry& retry) {
    if (Clock::now() < retry.next_report()) return;
    std::vector<int> absent;
    for (const std::string& key : store_->missing(keys_of_all_nodes("node"))) {
      absent.push_back(number_in(key.substr(key.find('/') + 1), kMaxWorldSize));
    }
    try {
      retry.check(concat("missing node ", format_ranks(absent)));
    } catch (const Error& error) {
      store_->compare_set("event/0", "", encode_event(Kind::aborted, {1, error.what()}));
    }
  }

  // Silence is counted in ticks, so that none builds up while this process is itself stopped.
  void check_pulses(Duration interval) {
    const Store::Values counts = store_->multi_get(keys_of_all_nodes("beat"));
    pulses_.resize(counts.size());
    for (int node = 1; node < job_.nodes; ++node) {
      Pulse& pulse = pulses_[node];
      pulse.silence = pulse.count == counts[node] ? pulse.silence + interval : Duration(0);
      pulse.count = counts[node];
      if (pulse.lost || job_.peer_timeout <= forever || pulse.silence < job_.peer_timeout) continue;
      pulse.lost = true;
      store_->set(concat("left/", node), "");
      const Failure loss{
          1, concat("node ", node, " (", NodeRecord::decode(store_->get(concat("node/", node))).owner,
                    ") is lost: it has been silent for ", job_.peer_timeout)};
      post(job_.keep_going ? Kind::failed : Kind::aborted, loss);
    }
    if (job_.keep_going && std::ranges::any_of(pulses_, &Pulse::lost)) end_without_lost_nodes();
  }

  // It goes by the keys, since a node may have died between claiming its own and being counted.
  void end_without_lost_nodes() {
    Store::Keys awaited;
    for (int node = 0; node < job_.nodes; ++node) {
      if (!pulses_[node].lost) awaited.push_back(concat(attempt_, "/gone/", node));
    }
    if (store_->check(awaited)) post(Kind::ended, {0, concat(attempt_)});
  }

  void leave() {
    store_->multi_set({"over", concat("left/", job_.node_rank)}, {"", ""});
    if (!hosts_store_) return;
    Store::Keys present = store_->list_keys("node/");
    for (std::string& key : present) key.replace(0, key.find('/'), "left");
    store_->wait(present, forever);
  }

  const Job job_;
  std::stop_source leaving_;  // Fails whatever the store is doing.
  std::atomic<bool> joined_{false};
  Doorbell has_left_;
  Doorbell has_events_;

  mutable std::mutex mutex_;  // Guards these four.
  std::vector<std::function<void()>> tasks_;
  std::stop_source interruption_;
  std::vector<ClusterEvent> events_;
  Layout layout_;

  // The rest belongs to the member's thread.
  std::shared_ptr<Store> store_;
  std::optional<StoreProxy> proxy_;
  Endpoint master_;
  bool hosts_store_ = false;
  bool started_ = false;
  bool running_ = true;
  int next_event_ = 0;
  int attempt_ = 0;
  std::vector<Pulse> pulses_;
};

Cluster::Cluster(const Job& job)
    : member_(std::make_unique<Member>(job)),
      thread_(start_thread("rollcall-nodes", [this] { member_->run(); })) {}

Cluster::~Cluster() {
  member_->stop();
  thread_.join();
}

int Cluster::fd() const { return member_->fd(); }

std::vector<ClusterEvent> Cluster::take_events() { return member_->take_events(); }

Layout Cluster::layout() const { return member_->layout(); }

void Cluster::report_failure(int attempt, const Failure& failure) {
  member_->submit([this, attempt, failure] { member_->post_failure(attempt, failure); });
}

void Cluster::report_workers_gone(int attempt) {
  member_->submit([this, attempt] { member_->mark_gone(attempt); });
}

void Cluster::abort(const Failure& failure) {
  member_->submit([this, failure] { member_->post(Kind::aborted, failure); });
}

}  // namespace rollcall::detail
