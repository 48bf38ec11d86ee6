#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "store/tcp/request_session.h"

namespace rollcall::detail {

/// A proxy's logic, without any I/O: it answers its clients from another store, with as few requests as it
/// can.
///
/// - Sets are held for a moment, and go up as one. Arrivals at a barrier wait for the host's other arrivals.
/// - Reads of the same keys share one request, where that cannot give anyone a stale answer.
/// - Long values are cached, and sent again by the store only if they have changed.
class MergingService : public StoreService {
 public:
  explicit MergingService(const StoreLimits& limits);
  ~MergingService() override;

  std::unique_ptr<StoreSession> open(SessionOutput& sink) override;

  /// Takes the store's next reply.
  void receive(const StoreReply& reply);

  /// Sends what has been held back.
  void release();

  /// The same, with the arrivals that still wait for others.
  void release_arrivals();

  void ping();
  bool has_unanswered() const { return !unanswered_.empty(); }

  /// The connection to the store has broken. Every pending and later request of the present clients gets this
  /// answer, as it would on a connection of their own, and the cache is dropped.
  void fail(const Error& error);

  /// There is a new connection, so clients that come from now on are served.
  void resume();

 protected:
  /// Where requests to the store go.
  virtual OutputQueue& upstream() = 0;

  /// Asks for a call of release() in a moment.
  virtual void release_soon() = 0;

  /// Asks for a call of release_arrivals() in a second, in place of any that was asked for before.
  virtual void release_arrivals_later() = 0;

  virtual void sessions_changed(std::size_t count) = 0;

  /// What the clients are told is their address.
  virtual std::string local_ip() const = 0;

 private:
  class Session;

  /// Identifies a client's request: its session's number, and its id there.
  using ClientRequest = std::pair<std::uint64_t, std::uint64_t>;
  using ReadQuery = std::pair<StoreOperation, Keys>;

  struct HeldSet {
    ClientRequest client;
    Keys keys;
    Values values;
  };

  /// A request to the store, and the clients' requests that its reply answers.
  struct UpstreamRequest {
    /// For each client request, the id of the last request that had gone to the store when it came.
    std::map<ClientRequest, std::uint64_t> clients{};
    ReadQuery query{};
    std::shared_ptr<const StoreReply> known{};  ///< For a get, the cached answer.
    bool is_cancelled = false;

    /// For merged sets, what each client asked, to send them one by one if the store refuses the whole.
    std::vector<HeldSet> sets{};
  };

  void handle(Session& session, StoreRequest& request);
  void hold_set(HeldSet set);
  void hold_arrival(Session& session, HeldSet set);
  bool awaits_an_arrival() const;
  void send_alone(const HeldSet& set);
  void share_read(ClientRequest client, ReadQuery query);
  void cancel(ClientRequest client, bool wants_answer);
  void schedule_release(bool at_once);
  std::uint64_t send(const StoreRequestView& request, UpstreamRequest pending);
  std::uint64_t send_read(UpstreamRequest pending);
  void send_cancel(std::uint64_t id);
  void settle_read(UpstreamRequest pending, const StoreReply& reply);
  void add_to_cache(const Keys& keys, const StoreReply& reply);
  void answer(ClientRequest client, const StoreReply& reply);

  const StoreLimits limits_;
  std::optional<StoreFailure> failure_;
  std::unordered_map<std::uint64_t, Session*> sessions_;  // Without those that have failed.
  std::size_t open_sessions_ = 0;                         // With them.
  std::uint64_t last_session_ = 0;
  std::size_t busy_sessions_ = 0;  // Those with a request pending.

  std::uint64_t last_id_ = 0;
  std::uint64_t last_seen_id_ = 0;  // The highest that the store has answered.
  std::unordered_map<std::uint64_t, UpstreamRequest> unanswered_;
  std::map<ReadQuery, std::uint64_t> open_reads_;   // The ids of the reads that other clients may join.
  std::map<ClientRequest, std::uint64_t> read_of_;  // The id of the read that answers each client request.

  std::vector<HeldSet> held_;
  bool needs_fence_ = false;  // Whether a request, if only a ping, must follow a read. See settle_read().
  std::uint64_t lone_setter_ =
      0;  // The session whose last set was held and merged with none. Its next goes at once.

  bool holds_arrivals_ = true;
  std::vector<HeldSet> arrivals_;
  std::uint64_t barrier_ = 0;  // Which one they are for, counted from 1.

  std::map<Keys, std::shared_ptr<const StoreReply>> cache_;
  std::size_t cached_bytes_ = 0;
};

}  // namespace rollcall::detail
