#include "rendezvous/discovery.h"

#include <cstdint>
#include <vector>

#include "base/fork.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/retry.h"
#include "base/system.h"
#include "rendezvous/address_file.h"
#include "rendezvous/announce.h"
#include "rendezvous/interfaces.h"

namespace rollcall::detail {
namespace {

// Tries the ports in turn, and leaves the one that it got in `endpoint`.
OpenedStore host_on_first_free(const Participant& self, Endpoint& endpoint, const std::vector<int>& ports,
                               const std::stop_token& stop) {
  for (std::size_t i = 0;; ++i) {
    endpoint.port = ports[i];
    try {
      return host_store(self, endpoint, stop);
    } catch (const SystemError& error) {
      if (error.number() != EADDRINUSE || i + 1 == ports.size()) throw;
      log_info(error.what(), "; trying another port");
    }
  }
}

// Hosts the store where nobody has named an address, and fills in the record's endpoints. A record that is
// new gets its nonce too.
OpenedStore host_for_discovery(const Participant& self, const std::vector<int>& ports, AddressRecord& record,
                               const std::stop_token& stop) {
  Endpoint endpoint{"::", 0};
  if (read_variable("ROLLCALL_INTERFACE")) endpoint.host = outward_addresses().front();
  if (self.single_host || self.world_size == 1) endpoint.host = "127.0.0.1";
  OpenedStore opened = host_on_first_free(self, endpoint, ports, stop);
  record.endpoints.clear();
  for (const std::string& host : list_hosts(opened.advertised_host, opened.other_hosts))
    record.endpoints.push_back({host, endpoint.port});
  if (record.nonce.empty()) record.nonce = to_hex(random_bytes(8));
  opened.store->set(record.nonce, "");
  return opened;
}

// Tries once. This worker offers every address if rank 0 does.
std::optional<OpenedStore> find_recorded_store(Participant self, const AddressRecord& record,
                                               TimePoint deadline, const std::stop_token& stop,
                                               Error& reason) {
  self.offers_every_address = record.endpoints.size() > 1;
  self.spans_hosts = false;  // If rank 0 has chosen loopback, it was told to.
  std::vector<std::string> hosts;
  hosts.reserve(record.endpoints.size());
  for (const Endpoint& endpoint : record.endpoints) hosts.push_back(endpoint.host);
  std::vector<Endpoint> endpoints;
  for (std::string& host : hosts_to_try(hosts))
    endpoints.push_back({std::move(host), record.endpoints[0].port});
  return find_marked_store(self, endpoints, record.nonce, deadline, stop, reason);
}

constexpr const char* kUnreachedAdvice =
    "; if rank 0 is running, open that port in the firewall, or name an interface with ROLLCALL_INTERFACE";

// Owns the store and its address file, so that the file is removed when the store closes.
struct PublishedStore {
  std::shared_ptr<Store> server;
  PrefixStore keys;
  std::string path;
  AddressRecord record;
  ProcessTag process;

  PublishedStore(std::shared_ptr<Store> store, std::string file, AddressRecord address)
      : server(std::move(store)),
        keys(address.nonce, server),
        path(std::move(file)),
        record(std::move(address)) {
    write_address_file(path, record);
  }
  ~PublishedStore() {
    if (!process.is_inherited()) remove_address_file(path, record);
  }
};

OpenedStore host_and_publish(const Participant& self, const std::string& path, const std::stop_token& stop) {
  AddressRecord record;
  OpenedStore opened = host_for_discovery(self, {0}, record, stop);
  const auto published = std::make_shared<PublishedStore>(opened.store, path, record);
  opened.store = std::shared_ptr<Store>(published, &published->keys);
  return opened;
}

std::vector<int> derive_ports(const std::string& run_id) {
  // Above Linux's ephemeral range. Every host must get the same ports, so the hash is spelled out: FNV-1a.
  constexpr std::uint32_t kFirstPort = 61000;
  constexpr std::uint32_t kPortCount = 65536 - kFirstPort;
  constexpr std::uint32_t kStride = 1117;
  std::uint32_t hash = 2166136261U;
  for (const char byte : run_id) hash = (hash ^ static_cast<unsigned char>(byte)) * 16777619U;
  std::vector<int> ports(4);
  for (std::uint32_t i = 0; i < ports.size(); ++i) {
    ports[i] = static_cast<int>(kFirstPort + (hash % kPortCount + i * kStride) % kPortCount);
  }
  return ports;
}

// A small store on a Slurm step's first host, in which a rank 0 on another host leaves its address. It stays
// until the process ends, as rank 0 may come for the next job before this worker has left the last.
struct Directory {
  Mutex mutex;
  std::shared_ptr<Store> store ROLLCALL_GUARDED_BY(mutex);
};

// The keys by which a step's stores are known. The first is empty in rank 0's own store.
std::string address_key(const Participant& self) { return concat("rollcall.run-id=", self.run_id); }
std::string directory_key(const Participant& self) { return concat("rollcall.directory=", self.run_id); }

void host_directory(const Participant& self, const SlurmStep& step) {
  Directory& directory = per_process<Directory>();
  const MutexLock lock(directory.mutex);
  if (directory.store) return;
  Endpoint endpoint{step.first_host, 0};
  directory.store = host_on_first_free(self, endpoint, step.ports, {}).store;
  directory.store->set(directory_key(self), "");
}

// Waits for the store with that key on the step's first host, until `use` makes something of it.
template <class Use>
OpenedStore use_first_host(const Participant& self, const SlurmStep& step, const std::string& key,
                           TimePoint deadline, const std::stop_token& stop, Use use) {
  std::vector<Endpoint> endpoints;
  endpoints.reserve(step.ports.size());
  for (const int port : step.ports) endpoints.push_back({step.first_host, port});
  Retry retry(concat(self.rank == 0 ? "the task" : "rank 0's store", " on ", quote(step.first_host)),
              deadline, stop);
  for (Error reason(ErrorCode::unavailable, "");; retry.pause(reason.what())) {
    std::optional<OpenedStore> opened = find_marked_store(self, endpoints, key, deadline, stop, reason);
    if (opened) opened = use(std::move(*opened), reason);
    if (opened) return std::move(*opened);
  }
}

OpenedStore host_for_step(const Participant& self, const SlurmStep& step, TimePoint deadline,
                          const std::stop_token& stop) {
  if (step.is_on_first_host) {
    Endpoint endpoint{step.first_host, step.ports.front()};
    OpenedStore opened = step.ports.size() == 1 ? open_store_at(self, endpoint, deadline, stop)
                                                : host_on_first_free(self, endpoint, step.ports, stop);
    opened.store->set(address_key(self), "");
    return opened;
  }
  AddressRecord record;
  OpenedStore own = host_for_discovery(self, step.ports, record, stop);
  return use_first_host(self, step, directory_key(self), deadline, stop,
                        [&](const OpenedStore& directory, Error&) {
                          directory.store->set(address_key(self), to_word(record));
                          return own;
                        });
}

OpenedStore join_step(const Participant& self, const SlurmStep& step, TimePoint deadline,
                      const std::stop_token& stop) {
  if (step.is_on_first_host && step.is_first_task_of_host) host_directory(self, step);
  const auto follow_address = [&](OpenedStore found, Error& reason) -> std::optional<OpenedStore> {
    try {
      const std::string address = found.store->get(address_key(self));
      if (address.empty()) return found;
      return find_recorded_store(self, parse_address_word(address), deadline, stop, reason);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      reason = error;  // It was the store of the step's last job, just closing.
      return std::nullopt;
    }
  };
  return use_first_host(self, step, address_key(self), deadline, stop, follow_address);
}

}  // namespace

Opener through_file(const Participant& self, const std::string& path) {
  return [=](TimePoint deadline, const std::stop_token& stop) {
    Retry retry(concat("rank 0 to leave its address in ", quote(path)), deadline, stop);
    for (;;) {
      std::string reason = "there is no such file yet";
      if (const auto record = read_address_file(path)) {
        Error failure(ErrorCode::unavailable, "");
        if (auto opened = find_recorded_store(self, *record, deadline, stop, failure)) {
          opened->store = std::make_shared<PrefixStore>(record->nonce, opened->store);
          return std::move(*opened);
        }
        reason = concat("the file there is stale, or rank 0 cannot be reached: ", failure.what(),
                        kUnreachedAdvice);
      }
      if (self.rank == 0) return host_and_publish(self, path, stop);
      retry.pause(reason);
    }
  };
}

Opener through_mpi(const Participant& self, MasterSource source, int port) {
  return [=](TimePoint deadline, const std::stop_token& stop) {
    if (self.rank == 0) {
      // The others remember the first announcement, so every later round uses the same port.
      const auto past = past_announcement();
      AddressRecord record = past ? parse_address_word(*past) : AddressRecord();
      OpenedStore opened = host_for_discovery(
          self, past ? std::vector{record.endpoints[0].port} : std::vector{port, 0}, record, stop);
      announce(source, to_word(record), deadline, stop);
      return opened;
    }
    const AddressRecord record = parse_address_word(announce(source, {}, deadline, stop));
    if (record.endpoints.size() == 1) return join_store(self, record.endpoints[0], deadline, stop);
    Retry retry("rank 0's store", deadline, stop);
    for (Error reason(ErrorCode::unavailable, "");; retry.pause(concat(reason.what(), kUnreachedAdvice))) {
      if (auto opened = find_recorded_store(self, record, deadline, stop, reason)) return std::move(*opened);
      if (reason.code() == ErrorCode::unauthenticated) throw Error(reason);
    }
  };
}

Opener through_slurm(const Participant& self, SlurmStep step) {
  if (step.may_derive_ports) {
    for (const int port : derive_ports(self.run_id)) step.ports.push_back(port);
  }
  return [=](TimePoint deadline, const std::stop_token& stop) {
    return (self.rank == 0 ? host_for_step : join_step)(self, step, deadline, stop);
  };
}

}  // namespace rollcall::detail
