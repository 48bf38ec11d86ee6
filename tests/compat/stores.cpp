// Uses every public name of stores and rendezvous. `stores HOST:PORT` runs only store_operations(), on that
// server.
#include <rollcall/rendezvous.h>
#include <rollcall/store.h>

#include <iostream>
#include <map>
#include <thread>

#include "check.h"

using namespace rollcall;
using namespace std::chrono_literals;

namespace {

void store_operations(Store& store) {
  store.set("colour", "red");
  store.multi_set({"a/1", "a/2"}, {"one", "two"});
  store.arrive("here", "yes");
  CHECK(store.get("colour") == "red" && store.multi_get({"a/1", "a/2"}, 5s) == Store::Values{"one", "two"});
  store.wait({"here"}, forever, std::stop_token());
  CHECK(store.check({"colour"}) && store.missing({"colour", "absent"}) == Store::Keys{"absent"});
  CHECK(store.add("count", 40) == 40 && store.add("count", 2) == 42);
  const CompareSetResult first = store.compare_set("owner", "", "me");
  const auto [swapped, value] = store.compare_set("owner", "", "you");
  CHECK(first.swapped && !swapped && value == first.value);
  store.append("colour", "dish");
  CHECK(store.list_keys("a/") == Store::Keys{"a/1", "a/2"} && store.num_keys("a/") == 2);
  CHECK(store.delete_key("a/1") && store.delete_keys({"a/1", "a/2"}) == 1);
}

// A back end of the user's own, which overrides the optional members too.
class ForwardingStore final : public Store {
 public:
  ForwardingStore() : Store(StoreLimits{.key_bytes = 100, .value_bytes = 100}) {}

 private:
  void do_set(const Keys& keys, const Values& values) override { inner_.multi_set(keys, values); }
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override {
    return inner_.multi_get(keys, timeout, stop);
  }
  Keys do_missing(const Keys& keys) override { return inner_.missing(keys); }
  std::int64_t do_add(const std::string& key, std::int64_t delta) override { return inner_.add(key, delta); }
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override {
    return inner_.compare_set(key, expected, desired);
  }
  std::int64_t do_delete(const Keys& keys) override { return inner_.delete_keys(keys); }
  Keys do_list(const std::string& prefix) override { return inner_.list_keys(prefix); }
  void do_arrive(const std::string& key, const std::string& value, std::stop_token stop) override {
    Store::do_arrive(key, value, stop);
  }
  void do_wait(const Keys& keys, Duration timeout, std::stop_token stop) override {
    Store::do_wait(keys, timeout, stop);
  }
  void do_append(const std::string& key, const std::string& value) override { Store::do_append(key, value); }
  std::int64_t do_count(const std::string& prefix) override { return Store::do_count(prefix); }

  MemoryStore inner_;
};

void use_local_stores() {
  const auto memory = std::make_shared<MemoryStore>(StoreLimits::from_environment());
  store_operations(*memory);
  PrefixStore prefixed("job", memory);
  store_operations(prefixed);
  CHECK(prefixed.underlying_store()->get("job/count") == "42");
  ForwardingStore own;
  store_operations(own);
  own.set_timeout(1ms);
  CHECK(own.timeout() == 1ms && own.limits().key_bytes == 100);
  CHECK_THROWS(timeout, own.get("absent"));
  CHECK_THROWS(too_large, own.set("key", std::string(101, 'x')));
  std::jthread other([&] { store_barrier(*memory, "meet", 1, 2, forever); });
  store_barrier(*memory, "meet", 0, 2, 30s, other.get_stop_token());
}

void use_servers() {
  TcpStore master(TcpStoreOptions{.endpoint = "127.0.0.1:0",
                                  .is_master = true,
                                  .token = "",
                                  .run_id = std::nullopt,
                                  .connect_timeout = 30s,
                                  .stop = {},
                                  .silence_timeout = 30s,
                                  .limits = {},
                                  .expected_clients = 2});
  store_operations(master);
  const StoreStats figures = master.server_stats();
  CHECK(figures.connections >= figures.open_connections && figures.requests > figures.pending_waits);
  CHECK(figures.bytes_received > 0 && figures.bytes_sent > 0 && figures.descriptor_limit > 2);

  const auto torch = std::make_shared<C10dStore>(C10dStoreOptions{.endpoint = master.endpoint(),
                                                                  .connect_timeout = 30s,
                                                                  .stop = {},
                                                                  .silence_timeout = 30s,
                                                                  .limits = {}});
  PrefixStore as_torch("torch", torch);
  store_operations(as_torch);
  CHECK(torch->local_ip() == master.local_ip());

  const Rendezvous met =
      rendezvous("tcp://" + master.endpoint() + "?hosted=true&run_id=run&timeout=30s", 1, 2);
  met.store->set("key", "value");
  CHECK(met.rank == 1 && met.world_size == 2 && met.run_id == "run" && !met.hosts_store);
  CHECK(master.get("run/key") == "value");

#ifdef ROLLCALL_HAS_ETCD
  const EtcdStoreOptions nowhere{.endpoints = {},
                                 .prefix = "p",
                                 .ca_file = "",
                                 .cert_file = "",
                                 .key_file = "",
                                 .lease_ttl = 60s,
                                 .connect_timeout = 1s,
                                 .stop = {},
                                 .silence_timeout = 1s,
                                 .limits = {}};
  CHECK_THROWS(invalid_argument, EtcdStore(nowhere).local_ip());
#endif
}

void use_a_scheme() {
  const RendezvousHandler handler = [](const RendezvousRequest& request) {
    CHECK(request.url.starts_with("mine://") && request.location == "a b" &&
          request.parameters.at("x") == "1");
    CHECK(request.rank == 2 && request.world_size == 3 && request.token.empty());
    CHECK(request.timeout > forever && !request.stop.stop_requested());
    return std::make_shared<MemoryStore>();
  };
  register_rendezvous_handler("mine", handler);
  CHECK(rendezvous("mine://a%20b?x=1&rank=2&world_size=3").rank == 2);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) {
    TcpStore client({.endpoint = argv[1]});
    store_operations(client);
    return 0;
  }
  use_local_stores();
  use_servers();
  use_a_scheme();
  std::cout << "every name works\n";
}
