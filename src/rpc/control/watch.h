#pragma once

#include <string>
#include <vector>

#include "rpc/control/dialer.h"
#include "rpc/transports/rpc_connection.h"

namespace rollcall::detail {

/// Keeps a control connection to one worker and pings it. It only observes: what follows is for its observer
/// to decide. For the loop's thread.
class Watch {
 public:
  /// None of these may destroy the watch.
  class Observer {
   public:
    /// Whether to send the next regular ping.
    virtual bool is_interested(int /*rank*/) { return true; }
    virtual void fill_ping(wire::Worker::PingParams::Builder /*ping*/) {}
    virtual void on_answer(int rank, wire::Worker::PingResults::Reader answer) = 0;

    /// The worker has been silent for a third of the timeout, or is about to be found gone.
    virtual void on_doubt(int /*rank*/, Duration /*silence*/) {}

    /// The worker refuses connections, or has been silent for the whole timeout. The watch goes on.
    virtual void on_gone(int rank, const std::string& reason, Duration silence) = 0;

    /// This process cannot make a connection, which says nothing of the worker. The watch goes on.
    virtual void on_cannot_look(int /*rank*/, const Error& /*cause*/) {}

   protected:
    ~Observer() = default;
  };

  Watch(const Dialer& dialer, WorkerInfo worker, Duration timeout, Observer& observer);

  /// Pings without waiting for the next regular turn. `silence` is what others have seen of it already.
  void ping_now(Duration silence = {});

  /// The same, resolving to whether that ping was answered. If not, the observer has been told why.
  kj::Promise<bool> check(Duration silence = {});

  /// The worker, over the present connection. Without one, its calls fail.
  wire::Worker::Client client();

 private:
  using Askers = std::vector<kj::Own<kj::PromiseFulfiller<bool>>>;

  kj::Promise<void> take_turn();
  kj::Promise<void> rest();

  // These end a turn, and resolve to whether its ping was answered.
  kj::Promise<bool> ping_until_answered();
  kj::Promise<bool> retry_after(const kj::Exception& failure, bool was_connected);
  kj::Promise<bool> count_silence();
  kj::Promise<bool> give_up(const std::string& reason);

  void doubt();
  static void tell(Askers& askers, bool answered);

  const Dialer dialer_;
  const WorkerInfo worker_;
  const Duration timeout_;
  Observer& observer_;

  kj::Own<RpcConnection> connection_;
  bool ping_wanted_ = false;
  bool cannot_look_ = false;  // Since the last answer.
  kj::Own<kj::PromiseFulfiller<void>> end_rest_;
  Askers waiting_for_next_ping_;
  Askers waiting_for_this_ping_;

  // Since the ping under way was sent.
  Duration reported_silence_{};
  Duration own_silence_{};
  int closed_attempts_ = 0;
  bool doubted_ = false;

  kj::Promise<void> running_;
};

}  // namespace rollcall::detail
