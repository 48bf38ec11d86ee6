#include "cli/run/job_store.h"

#include "base/system.h"
#include "cli/run/node_join.h"
#include "cli/run/node_keys.h"
#include "cli/run/node_records.h"
#include "cli/run/redialling_store.h"
#include "rendezvous/hosting.h"
#include "rendezvous/schemes.h"
#include "rpc/control/this_process.h"

namespace rollcall::detail {
namespace {

// The `run` that hosts a store leaves the record that node 0 of a fixed job would. So a node that was given
// --elastic and one that was not find out about each other.
std::string host_key() { return concat(node_keys::kPrefix, '/', node_keys::record(0)); }

}  // namespace

JobStore::JobStore(const Job& job, OutputRelay& output, std::stop_token stop)
    : job_(job), output_(output), stop_(std::move(stop)), self_(node_participant(job)) {
  self_.key_prefix = job.run_id;
  self_.single_host = false;  // Workers may be added from anywhere.
}

void JobStore::open(TimePoint deadline) {
  if (is_open()) return;
  if (job_.other_store) {
    // An observer's keys in etcd have no lease, so this is a participant there. Under file:// it must not
    // host.
    self_.rank = job_.other_store->scheme == "etcd" ? 0 : -1;
    const OpenedStore opened = opener_for(*job_.other_store, self_)(deadline, stop_);
    own_host_ = opened.advertised_host;
    return use(opened.store, opened.is_prefixed);
  }
  const OpenedStore opened = open_own_kind(deadline);
  own_host_ = opened.advertised_host;
  use(opened.store, false);
  if (!opened.hosts_store) return;
  offers_every_address_ = !opened.other_hosts.empty();
  server_ = opened.store;
  endpoint_.host = opened.advertised_host;
  whole_->set(host_key(), NodeRecord{job_.workers, elastic_settings(job_), describe_this_run()}.encode());
  settle();
}

OpenedStore JobStore::open_own_kind(TimePoint deadline) {
  // After an outage, node 0 must not take the place of a store that ran elsewhere.
  if (job_.store_runs_elsewhere || failing_since_ != kNever)
    return join_store(self_, endpoint_, deadline, stop_);
  if (endpoint_.port == 0) return host_store(self_, endpoint_, stop_);
  try {
    return open_store_at(self_, endpoint_, deadline, stop_);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unauthenticated || !job_.token_is_random || job_.credentials.tls) throw;
  }
  // A store is there already, and cannot know the token that this command has just made up.
  self_.credentials.token.clear();
  return open_store_at(self_, endpoint_, deadline, stop_);
}

void JobStore::use(std::shared_ptr<Store> whole, bool is_prefixed) {
  whole_ = std::move(whole);
  whole_->set_timeout(job_.peer_timeout);
  workers_ = is_prefixed || job_.run_id.empty() ? whole_ : std::make_shared<PrefixStore>(job_.run_id, whole_);
  nodes_ = std::make_shared<PrefixStore>(node_keys::kElasticPrefix, workers_);
}

std::optional<JobStore::Host> JobStore::find_host() const {
  if (job_.other_store) return std::nullopt;
  const std::string stored = peek_all(*whole_, {host_key()})[0];
  if (stored.empty()) return std::nullopt;
  const NodeRecord record = NodeRecord::decode(stored);
  return Host{record.owner, record.settings.starts_with("--elastic"),
              whole_->check({concat(node_keys::kPrefix, '/', node_keys::kOver)})};
}

void JobStore::settle() {
  if (depends_on_node_zero_ || job_.other_store) return;
  std::string record = peek_all(*whole_, {host_key()})[0];
  if (record.empty()) return;
  use(std::make_shared<RediallingStore>(whole_, host_key(), std::move(record), job_.peer_timeout, stop_),
      false);
  depends_on_node_zero_ = true;
}

void JobStore::note_outage(const Error& error) {
  close();
  if (failing_since_ != kNever) return;
  failing_since_ = Clock::now();
  output_.say(concat("the workers go on, though the store cannot be reached: ", error.what()));
}

void JobStore::note_success() {
  if (std::exchange(failing_since_, kNever) != kNever) output_.say("the store answers again");
}

Duration JobStore::outage() const {
  return failing_since_ == kNever ? Duration(0) : Duration(Clock::now() - failing_since_);
}

Placement JobStore::place_workers(bool rank_zero_hosts_store) {
  Placement placement{.layout = {}, .status_master = "", .credentials = self_.credentials};
  if (job_.other_store) {
    const std::string& url = placement.layout.master_url = job_.other_store->source.value;
    const bool lacks_run_id = !job_.run_id.empty() && url.find("run_id=") == std::string::npos;
    const char separator = url.find('?') == std::string::npos ? '?' : '&';
    placement.status_master = lacks_run_id ? concat(url, separator, "run_id=", job_.run_id) : url;
    return placement;
  }
  const std::string master = placement.layout.master_endpoint = endpoint_.to_string();
  placement.status_master = job_.run_id.empty() ? master : concat(master, "?run_id=", job_.run_id);
  const bool needs_proxy = depends_on_node_zero_ && job_.nodes > 1;
  placement.layout.master_url = concat(needs_proxy || job_.wants_proxy ? "parallel://" : "tcp://", master,
                                       rank_zero_hosts_store ? "" : "?hosted=true");
  if (offers_every_address_) placement.layout.master_url += "&every_address=true";
  if (needs_proxy) {
    const std::string name = "rollcall-proxy-" + to_hex(random_bytes(8));
    proxy_.emplace(name, store_options(self_, endpoint_, deadline_after(job_.peer_timeout), stop_));
    placement.layout.master_url += concat("&proxy=", name);
  }
  return placement;
}

int JobStore::token_tag() const { return describe_this_process({}, 1, self_.credentials).token_tag; }

Store::Values peek_all(Store& store, const Store::Keys& keys) {
  const Store::Keys missing = store.missing(keys);
  if (missing.empty()) return store.multi_get(keys);
  Store::Keys present;
  std::vector<std::size_t> indexes;
  for (std::size_t i = 0, skipped = 0; i < keys.size(); ++i) {
    if (skipped < missing.size() && keys[i] == missing[skipped]) {
      ++skipped;
    } else {
      present.push_back(keys[i]);
      indexes.push_back(i);
    }
  }
  Store::Values found = store.multi_get(present);
  Store::Values values(keys.size());
  for (std::size_t i = 0; i < found.size(); ++i) values[indexes[i]] = std::move(found[i]);
  return values;
}

bool is_outage(const Error& error) {
  return error.code() == ErrorCode::unavailable || error.code() == ErrorCode::timeout;
}

std::string elastic_settings(const Job& job) {
  return concat("--elastic --nnodes ", job.nodes, " --max-restarts ", job.max_restarts,
                job.keep_going ? " --keep-going" : "");
}

}  // namespace rollcall::detail
