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
/// - Long values are kept, and sent again by the store only if they have changed.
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

  /// Names a client's request: its session's number, and its id there.
  using Ticket = std::pair<std::uint64_t, std::uint64_t>;
  using Question = std::pair<StoreOperation, Keys>;

  struct HeldSet {
    Ticket ticket;
    Keys keys;
    Values values;
  };

  /// A request to the store, and the clients' requests that hang on it.
  struct Errand {
    /// For each, the id of the last request that went to the store before it came.
    std::map<Ticket, std::uint64_t> tickets{};
    Question question{};
    std::shared_ptr<const StoreReply> known{};  ///< For a get, the answer that is kept.
    bool is_cancelled = false;

    /// For merged sets, what each client asked, in case the store refuses the whole for the sake of one.
    std::vector<HeldSet> sets{};
  };

  void handle(Session& session, StoreRequest& request);
  void hold_set(HeldSet set);
  void hold_arrival(Session& session, HeldSet set);
  bool awaits_an_arrival() const;
  void send_alone(const HeldSet& set);
  void share_read(Ticket ticket, Question question);
  void cancel(Ticket ticket, bool wants_answer);
  void release_when_ripe(bool at_once);
  std::uint64_t send(const StoreRequestView& request, Errand errand);
  std::uint64_t send_read(Errand errand);
  void send_cancel(std::uint64_t id);
  void settle_read(Errand errand, const StoreReply& reply);
  void keep(const Keys& keys, const StoreReply& reply);
  void answer(Ticket ticket, const StoreReply& reply);

  const StoreLimits limits_;
  std::optional<StoreFailure> failure_;
  std::unordered_map<std::uint64_t, Session*> sessions_;  // Without those that have failed.
  std::size_t open_sessions_ = 0;                         // With them.
  std::uint64_t last_session_ = 0;
  std::size_t busy_sessions_ = 0;  // Those with a request pending.

  std::uint64_t last_id_ = 0;
  std::uint64_t last_seen_id_ = 0;  // The highest that the store has answered.
  std::unordered_map<std::uint64_t, Errand> unanswered_;
  std::map<Question, std::uint64_t> open_reads_;  // Those that others may join.
  std::map<Ticket, std::uint64_t> read_of_;

  std::vector<HeldSet> held_;
  bool needs_fence_ = false;
  std::uint64_t lone_setter_ = 0;  // The session whose set last waited for others in vain.

  bool holds_arrivals_ = true;
  std::vector<HeldSet> arrivals_;
  std::uint64_t barrier_ = 0;  // Which one they are for, counted from 1.

  std::map<Keys, std::shared_ptr<const StoreReply>> kept_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace rollcall::detail
