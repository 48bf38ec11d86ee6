#pragma once

#include <rollcall/duration.h>
#include <rollcall/error.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace rollcall {

namespace detail {
struct StoreRedialer;
}

/// A request with a longer key or value fails as `too_large` and changes nothing.
struct StoreLimits {
  std::size_t key_bytes = std::size_t{8} << 10;
  std::size_t value_bytes = std::size_t{64} << 20;

  /// The values above, or ROLLCALL_STORE_KEY_LIMIT and ROLLCALL_STORE_VALUE_LIMIT.
  static StoreLimits from_environment();
};

struct CompareSetResult {
  bool swapped = false;  ///< Whether this very call stored `desired`.
  std::string value;     ///< What is stored afterwards; empty if the key is absent.
};

/// A key-value store in which processes meet. Keys and values are arbitrary bytes.
///
/// Any number of threads may use one store, and a blocked call holds up no other. Every call has taken effect
/// when it returns. Failures are Errors; after `unavailable`, a write may or may not have been applied.
///
/// get(), multi_get() and wait() block. Without a timeout they use the store's own, and `forever` never
/// expires. Expiry throws `timeout`, naming the missing keys; a request on the stop token throws `cancelled`.
///
/// A store with connections belongs to the process that made it: in a child of fork(), its calls throw
/// `unavailable`.
class Store {
 public:
  using Keys = std::vector<std::string>;
  using Values = std::vector<std::string>;

  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  void set(std::string key, std::string value);

  /// Where a key is listed twice, its last value stays.
  void multi_set(const Keys& keys, const Values& values);

  /// set(), for a key that is of no use until the job's other workers have set theirs, as at a barrier. A
  /// host's proxy holds it for up to a second, to send the arrivals of all its clients as one. A request on
  /// the stop token makes the call return at once, and the key is still set.
  void arrive(const std::string& key, const std::string& value, std::stop_token stop = {});

  /// Blocks until the key exists.
  std::string get(std::string key, std::optional<Duration> timeout = {}, std::stop_token stop = {});

  /// Both block until all the keys exist. A key that is deleted meanwhile may be waited for anew.
  Values multi_get(const Keys& keys, std::optional<Duration> timeout = {}, std::stop_token stop = {});
  void wait(const Keys& keys, std::optional<Duration> timeout = {}, std::stop_token stop = {});

  /// Whether all the keys exist now.
  bool check(const Keys& keys);

  /// Those of the keys that do not exist now, in the order given.
  Keys missing(const Keys& keys);

  /// Adds atomically to a number kept as base-10 text, and returns the sum. A missing key counts as 0. Throws
  /// invalid_argument, and changes nothing, if the value is no such number or the sum would overflow.
  std::int64_t add(const std::string& key, std::int64_t delta);

  /// Stores `desired` if the value is `expected`. An empty `expected` also matches an absent key.
  CompareSetResult compare_set(const std::string& key, const std::string& expected,
                               const std::string& desired);

  /// Creates the key if it is absent.
  void append(const std::string& key, const std::string& value);

  /// Whether the key existed.
  bool delete_key(std::string key);

  /// How many of the keys existed.
  std::int64_t delete_keys(const Keys& keys);

  /// The keys that start with `prefix`, whole and in byte order; and how many there are.
  Keys list_keys(const std::string& prefix = {});
  std::int64_t num_keys(const std::string& prefix = {});

  /// The timeout of this object's blocking calls, at first 300 s.
  void set_timeout(Duration timeout) { timeout_ = timeout; }
  Duration timeout() const { return timeout_; }

  const StoreLimits& limits() const { return limits_; }

 protected:
  explicit Store(const StoreLimits& limits = StoreLimits::from_environment()) : limits_(limits) {}

  // What a back end implements, for any number of threads at once. Sizes have been checked, no list is empty,
  // and the timeout is the one to use.
  virtual void do_set(const Keys& keys, const Values& values) = 0;
  virtual Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) = 0;
  virtual Keys do_missing(const Keys& keys) = 0;
  virtual std::int64_t do_add(const std::string& key, std::int64_t delta) = 0;
  virtual CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                          const std::string& desired) = 0;
  virtual std::int64_t do_delete(const Keys& keys) = 0;
  virtual Keys do_list(const std::string& prefix) = 0;  ///< In any order.

  // These four have defaults made of the ones above.
  virtual void do_arrive(const std::string& key, const std::string& value, std::stop_token stop);
  virtual void do_wait(const Keys& keys, Duration timeout, std::stop_token stop);
  virtual void do_append(const std::string& key, const std::string& value);
  virtual std::int64_t do_count(const std::string& prefix);

 private:
  const StoreLimits limits_;
  std::atomic<Duration> timeout_{Duration(300)};
};

/// A store for the threads of one process.
class MemoryStore final : public Store {
 public:
  explicit MemoryStore(const StoreLimits& limits = StoreLimits::from_environment());
  ~MemoryStore() override;

 private:
  void do_set(const Keys& keys, const Values& values) override;
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override;
  void do_wait(const Keys& keys, Duration timeout, std::stop_token stop) override;
  Keys do_missing(const Keys& keys) override;
  std::int64_t do_add(const std::string& key, std::int64_t delta) override;
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override;
  void do_append(const std::string& key, const std::string& value) override;
  std::int64_t do_delete(const Keys& keys) override;
  Keys do_list(const std::string& prefix) override;

  struct State;
  const std::unique_ptr<State> state_;
};

/// The part of another store whose keys start with `prefix` and a slash, as in PyTorch. It starts out with
/// that store's timeout.
class PrefixStore final : public Store {
 public:
  PrefixStore(std::string prefix, std::shared_ptr<Store> store);

  const std::shared_ptr<Store>& underlying_store() const { return store_; }

 private:
  void do_set(const Keys& keys, const Values& values) override;
  void do_arrive(const std::string& key, const std::string& value, std::stop_token stop) override;
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override;
  void do_wait(const Keys& keys, Duration timeout, std::stop_token stop) override;
  Keys do_missing(const Keys& keys) override;
  std::int64_t do_add(const std::string& key, std::int64_t delta) override;
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override;
  void do_append(const std::string& key, const std::string& value) override;
  std::int64_t do_delete(const Keys& keys) override;
  Keys do_list(const std::string& prefix) override;
  std::int64_t do_count(const std::string& prefix) override;

  friend struct detail::StoreRedialer;

  const std::string prefix_;
  const std::shared_ptr<Store> store_;
};

struct TcpStoreOptions {
  /// "host:port" or "[v6]:port". A master may give port 0. It listens on the address given, or on every
  /// interface if the host is a name, other than localhost, that gives it no address which others can reach.
  std::string endpoint{};

  /// Whether this process runs the server. Masters in one process that name the same port share one server,
  /// which frees the port when the last of them is destroyed.
  bool is_master = false;

  /// A secret that the server and its clients must share. The environment is not consulted.
  std::string token{};

  /// The job that this object belongs to, which may be "". If all of a server's masters name a job, it turns
  /// away a client that names another, as join_conflict. This does not keep keys apart: PrefixStore does.
  std::optional<std::string> run_id{};

  /// How long the constructor keeps trying to reach the server before it throws `timeout`.
  Duration connect_timeout{300};

  /// A request on it fails the constructor, and all pending and later calls, as `cancelled`. A hosted server
  /// keeps running.
  std::stop_token stop{};

  /// How long the server may stay silent, though pinged, before pending calls fail as `unavailable`.
  Duration silence_timeout{30};

  /// A master's also bind its server.
  StoreLimits limits = StoreLimits::from_environment();

  /// Makes the constructor throw `unavailable` if the server's descriptor limit is too low for this many.
  std::size_t expected_clients = 0;

  /// Whether to encrypt, with a key that is derived from the token. The server and its clients must agree on
  /// it, and such a server admits none of PyTorch's clients.
  bool tls = false;
};

/// What a server has counted since it started.
struct StoreStats {
  std::uint64_t connections = 0;
  std::uint64_t open_connections = 0;
  std::uint64_t requests = 0;  ///< Pings, cancellations and requests for these figures are left out.
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t pending_waits = 0;
  std::uint64_t descriptor_limit = 0;  ///< That of the server's process. Each connection takes one.
};

/// A client of rollcall's own store server, which it may also host. A client has one connection and no
/// thread. Once that connection has broken, every call fails as `unavailable`.
class TcpStore final : public Store {
 public:
  /// Blocks until it is connected. Throws invalid_argument, `timeout`, `cancelled`, `unauthenticated`,
  /// join_conflict, or `unavailable` if the port is taken or some other program answers on it.
  explicit TcpStore(const TcpStoreOptions& options);
  ~TcpStore() override;

  /// The endpoint as given, with the port that a master got.
  const std::string& endpoint() const;

  /// The numeric address of this end of the connection.
  const std::string& local_ip() const;

  /// Asks the server for its figures.
  StoreStats server_stats();

 private:
  void do_set(const Keys& keys, const Values& values) override;
  void do_arrive(const std::string& key, const std::string& value, std::stop_token stop) override;
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override;
  void do_wait(const Keys& keys, Duration timeout, std::stop_token stop) override;
  Keys do_missing(const Keys& keys) override;
  std::int64_t do_add(const std::string& key, std::int64_t delta) override;
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override;
  void do_append(const std::string& key, const std::string& value) override;
  std::int64_t do_delete(const Keys& keys) override;
  Keys do_list(const std::string& prefix) override;
  std::int64_t do_count(const std::string& prefix) override;

  friend struct detail::StoreRedialer;
  struct State;
  TcpStore(const StoreLimits& limits, std::unique_ptr<State> state);
  State& state() const;

  std::unique_ptr<State> state_;
};

/// The fields mean what they do in TcpStoreOptions.
struct C10dStoreOptions {
  std::string endpoint{};
  Duration connect_timeout{300};
  std::stop_token stop{};
  Duration silence_timeout{30};

  /// Lowered to PyTorch's: 8191 bytes for a key, 8 MiB for a value.
  StoreLimits limits = StoreLimits::from_environment();
};

/// A client of PyTorch's TCPStore server, which sees the keys that its Python clients see. It has no thread,
/// and a connection for each call that runs at once. Once one has broken, every call fails as `unavailable`.
class C10dStore final : public Store {
 public:
  /// Blocks until it is connected. Throws as TcpStore's constructor does.
  explicit C10dStore(const C10dStoreOptions& options);
  ~C10dStore() override;

  /// The numeric address of this end of its first connection.
  const std::string& local_ip() const;

 private:
  void do_set(const Keys& keys, const Values& values) override;
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override;
  void do_wait(const Keys& keys, Duration timeout, std::stop_token stop) override;
  Keys do_missing(const Keys& keys) override;
  std::int64_t do_add(const std::string& key, std::int64_t delta) override;
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override;
  void do_append(const std::string& key, const std::string& value) override;
  std::int64_t do_delete(const Keys& keys) override;
  Keys do_list(const std::string& prefix) override;

  friend struct detail::StoreRedialer;
  struct State;
  C10dStore(const StoreLimits& limits, std::unique_ptr<State> state);
  State& state() const;

  std::unique_ptr<State> state_;
};

struct EtcdStoreOptions {
  /// The members' client addresses: "host:port", "http://host:port" or "https://host:port". The first form
  /// means https if one of the three files is given.
  std::vector<std::string> endpoints{};

  /// In etcd, a key is this, a slash, and the key.
  std::string prefix{};

  /// PEM files: the authority to trust in place of the system's, and this client's certificate and key.
  std::string ca_file{};
  std::string cert_file{};
  std::string key_file{};

  /// The keys expire this long after the last store with this prefix has gone. `forever` keeps them.
  Duration lease_ttl{60};

  /// As in TcpStoreOptions.
  Duration connect_timeout{300};
  std::stop_token stop{};

  /// How long a call keeps trying the members before it fails as `unavailable`.
  Duration silence_timeout{30};

  /// A value's is lowered to 1 MiB, to fit etcd's own.
  StoreLimits limits = StoreLimits::from_environment();

  /// For a cluster with `auth enable`. The environment is not consulted.
  std::string user{};
  std::string password{};
};

/// A store in an etcd cluster. Calls move on to another member when one fails, and each write is applied once
/// all the same. It has one thread, which renews the lease. A build with ROLLCALL_WITH_ETCD off leaves it
/// out, and does not define ROLLCALL_HAS_ETCD.
class EtcdStore final : public Store {
 public:
  /// Blocks until the cluster answers. Throws as TcpStore's constructor does.
  explicit EtcdStore(const EtcdStoreOptions& options);
  ~EtcdStore() override;

  /// The numeric address of this end of its first connection.
  const std::string& local_ip() const;

  /// The member at the other end of that connection, as "host:port".
  const std::string& endpoint() const;

 private:
  void do_set(const Keys& keys, const Values& values) override;
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override;
  void do_wait(const Keys& keys, Duration timeout, std::stop_token stop) override;
  Keys do_missing(const Keys& keys) override;
  std::int64_t do_add(const std::string& key, std::int64_t delta) override;
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override;
  void do_append(const std::string& key, const std::string& value) override;
  std::int64_t do_delete(const Keys& keys) override;
  Keys do_list(const std::string& prefix) override;
  std::int64_t do_count(const std::string& prefix) override;

  struct State;
  State& state() const;

  std::unique_ptr<State> state_;
};

/// Blocks until all of `world_size` ranks have called it with this name. A name can be used again and again,
/// always with the same world size. Rank 0 returns last, so it may then close a store that it hosts.
///
/// After a `timeout`, which names the missing ranks, or `cancelled`, calling it again resumes the same round.
/// A surplus process, with a rank that is waiting already or another world size, gets join_conflict.
void store_barrier(Store& store, std::string name, int rank, int world_size, Duration timeout,
                   std::stop_token stop = {});

}  // namespace rollcall
