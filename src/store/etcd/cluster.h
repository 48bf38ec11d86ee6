#pragma once

#include <atomic>
#include <functional>

#include "base/mutex.h"
#include "store/core/idle_pool.h"
#include "store/etcd/http.h"
#include "store/etcd/messages.h"

namespace rollcall::detail {

/// What ends a call early: `timeout` is thrown at the deadline, and `cancelled` on a stop request.
struct EtcdBounds {
  TimePoint deadline = kNever;
  std::stop_token stop{};
};

/// The members of an etcd cluster, of which one at a time gets the requests. For any thread.
class EtcdCluster {
 public:
  struct Reply : EtcdAnswer {
    /// Whether the request may have been sent more than once, so that etcd may yet carry out an earlier copy.
    bool repeated = false;
  };

  /// Blocks until a member with a leader answers.
  explicit EtcdCluster(EtcdStoreOptions options);

  const std::string& local_ip() const { return local_ip_; }
  const std::string& first_member() const { return first_member_; }

  /// Sends a request to member after member until one carries it out or refuses it for good. Throws that
  /// refusal, unless its code is `tolerated`, or `unavailable` when the members have had their time.
  Reply call(std::string_view path, const std::string& body, const EtcdBounds& bounds = {},
             int tolerated = 0);

  Reply transact(const EtcdTransaction& transaction, const EtcdBounds& bounds = {}) {
    return call("/v3/kv/txn", transaction.to_json(), bounds);
  }

  /// Gives each member one try until the deadline, even after fail() or a stop request. Whether one carried
  /// it out.
  bool clean_up(const EtcdTransaction& transaction, TimePoint deadline);

  /// Watches a range of keys for writes, and gives each object of the stream to `wants_more` until that says
  /// no, the stream breaks or the deadline comes. A frozen member cannot be told from a quiet one, so it also
  /// returns after a few seconds.
  void watch(std::string_view first, std::string_view last, const EtcdBounds& bounds,
             const std::function<bool(const EtcdAnswer&)>& wants_more);

  /// Sleeps, unless a stop request ends that.
  void pause(Duration duration, const EtcdBounds& bounds = {});

  /// Makes pending and later calls throw this.
  void fail(const Error& error);

 private:
  void connect();
  /// One try of a request at one member.
  struct Try {
    HttpClient& client;
    Duration patience;  ///< For how long no byte may move.
    EtcdBounds bounds;
    std::string problem{};  ///< Why there was no final answer.
  };

  std::optional<EtcdAnswer> attempt(Try& turn, std::string_view path, const std::string& body);
  std::optional<EtcdAnswer> ask(Try& turn, const std::string& url, const std::string& body,
                                const std::string& token);
  void check_scheme(const std::string& url, TimePoint deadline);
  std::string token();
  void pump(HttpClient& client, TimePoint deadline, const std::stop_token& stop,
            const std::function<bool()>& go_on);
  void check_running(const std::stop_token& stop);
  Error refusal(const EtcdAnswer& answer) const;
  std::unique_ptr<HttpClient> borrow();

  const EtcdStoreOptions options_;
  const std::vector<std::string> urls_;
  const std::string name_;  // For messages.
  std::string local_ip_;
  std::string first_member_;
  std::atomic<std::size_t> member_{0};  // The one in use.
  IdlePool<HttpClient> clients_;
  Mutex mutex_;
  std::optional<Error> failure_ ROLLCALL_GUARDED_BY(mutex_);
  std::string token_ ROLLCALL_GUARDED_BY(mutex_);  // From the latest login.
  std::stop_source failed_;
  const std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace rollcall::detail
