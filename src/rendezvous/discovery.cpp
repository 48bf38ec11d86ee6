#include "rendezvous/discovery.h"

#include <cstdint>
#include <vector>

#include "base/log.h"
#include "base/retry.h"
#include "base/system.h"
#include "rendezvous/address_file.h"
#include "rendezvous/announce.h"
#include "rendezvous/interfaces.h"

namespace rollcall::detail {
namespace {

std::string host_to_advertise(const Participant& self) {
  return self.single_host || self.world_size == 1 ? "127.0.0.1" : outward_address();
}

// Anything may listen at a guessed or remembered address, so rank 0 sets a marker key in its store. Returns
// the store at `endpoint` if it has that key, and otherwise sets `reason`.
std::optional<OpenedStore> find_marked_store(const Participant& self, const Endpoint& endpoint,
                                             const std::string& marker, TimePoint deadline,
                                             const std::stop_token& stop, std::string& reason) {
  try {
    OpenedStore opened = probe_store(self, endpoint, deadline, stop);
    if (opened.store->check({marker})) return opened;
    reason = concat("the store at ", endpoint.to_string(), " is another job's");
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    reason = error.what();
  }
  return std::nullopt;
}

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
    server->set(record.nonce, "");
    write_address_file(path, record);
  }
  ~PublishedStore() {
    if (!process.is_inherited()) remove_address_file(path, record);
  }
};

OpenedStore host_and_publish(const Participant& self, const std::string& path, const std::stop_token& stop) {
  AddressRecord record{{host_to_advertise(self), 0}, to_hex(random_bytes(8))};
  OpenedStore opened = host_store(self, record.endpoint, stop);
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

}  // namespace

Opener through_file(const Participant& self, const std::string& path) {
  return [=](TimePoint deadline, const std::stop_token& stop) {
    Retry retry(concat("rank 0 to leave its address in ", quote(path)), deadline, stop);
    for (;;) {
      std::string reason = "there is no such file yet";
      if (const auto record = read_address_file(path)) {
        if (auto opened = find_marked_store(self, record->endpoint, record->nonce, deadline, stop, reason)) {
          opened->store = std::make_shared<PrefixStore>(record->nonce, opened->store);
          return std::move(*opened);
        }
        reason = concat("the file there seems stale: ", reason);
      }
      if (self.rank == 0) return host_and_publish(self, path, stop);
      retry.pause(reason);
    }
  };
}

Opener through_mpi(const Participant& self, MasterSource source, int port) {
  return [=](TimePoint deadline, const std::stop_token& stop) {
    const auto parse = [](std::string text) { return parse_endpoint({"rank 0's address", std::move(text)}); };
    if (self.rank != 0) return join_store(self, parse(announce(source, {}, deadline, stop)), deadline, stop);
    // The others remember the first announcement, so every later round uses the same port.
    const auto past = past_announcement();
    Endpoint endpoint = past ? parse(*past) : Endpoint{host_to_advertise(self), 0};
    OpenedStore opened =
        past ? host_store(self, endpoint, stop) : host_on_first_free(self, endpoint, {port, 0}, stop);
    announce(source, endpoint.to_string(), deadline, stop);
    return opened;
  };
}

Opener through_derived_port(const Participant& self, const std::string& host) {
  return [=, ports = derive_ports(self.run_id)](TimePoint deadline, const std::stop_token& stop) {
    const std::string marker = concat("rollcall.run-id=", self.run_id);
    if (self.rank == 0) {
      Endpoint endpoint{host, 0};
      OpenedStore opened = host_on_first_free(self, endpoint, ports, stop);
      opened.store->set(marker, "");
      return opened;
    }
    Retry retry(concat("rank 0's store on ", quote(host)), deadline, stop);
    for (;;) {
      std::vector<std::string> reasons(ports.size());
      for (std::size_t i = 0; i < ports.size(); ++i) {
        if (auto opened = find_marked_store(self, {host, ports[i]}, marker, deadline, stop, reasons[i])) {
          return std::move(*opened);
        }
      }
      retry.pause(reasons.front());
    }
  };
}

}  // namespace rollcall::detail
