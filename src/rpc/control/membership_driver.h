#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "membership/machine.h"
#include "rpc/control/blocking_effects.h"
#include "rpc/control/pinger.h"
#include "rpc/transports/link_opener.h"

namespace rollcall::detail {

/// Runs the membership machine in a real process: it gives the machine the time and the events, and passes
/// each effect to the part that carries it out. For the loop's thread.
class MembershipDriver final : public PeerChecker, private kj::TaskSet::ErrorHandler {
 public:
  /// None of these may block, or use the driver.
  struct Subscriber {
    std::function<void(const std::shared_ptr<const View>&)> on_view;

    /// The calls to a worker that is not lost must fail.
    std::function<void(int rank, const Error& cause)> on_unreachable;

    /// A peer's word, with each answer to a ping, on whether its handlers are waiting for other workers.
    std::function<void(int rank, bool are_blocked)> on_handlers;

    /// The key that opens the next barrier, before each request ends.
    std::function<void(std::string)> on_next_release_key;
  };

  /// It tells the dialer which job and which process this is.
  MembershipDriver(MembershipSettings settings, Dialer& dialer, BlockingEffects& blocking,
                   Subscriber subscriber);

  void feed(const Event& event);
  PingAnswer answer(const ProcessId& sender, Ping ping);

  kj::Promise<bool> check(int rank) override;
  wire::Worker::Client client(int rank) override { return pinger_.client(rank); }
  const std::shared_ptr<const View>& view() const override { return view_; }
  bool always_watches(int rank) const { return machine_.always_watches(rank); }

 private:
  void carry_out(const effect::SendPing& ping) { pinger_.send(ping); }
  void carry_out(const effect::DropPing& ping) { pinger_.drop(ping); }
  void carry_out(const effect::Disconnect& peer) { pinger_.disconnect(peer.rank); }
  void carry_out(effect::AnswerPing&& reply) { last_answer_ = std::move(reply.answer); }
  void carry_out(const effect::CheckEnded& ended);
  void carry_out(const effect::SetTimer& timer);
  void carry_out(const effect::EnterGeneration& entered);
  void carry_out(const effect::PublishView& published);
  void carry_out(const effect::WriteLog& line) { log_line(line.level, line.text); }
  void carry_out(const effect::CancelWait& wait) { blocking_.cancel(wait.id); }
  void carry_out(effect::CallStore&& call) { blocking_.add(std::move(call)); }
  void carry_out(const effect::AwaitIdleness& wait) { blocking_.add(wait); }
  void carry_out(const effect::ReportWait& report) { blocking_.add(report); }
  void carry_out(const effect::RequestEnded& ended);
  void taskFailed(kj::Exception&& exception) override;

  Machine machine_;
  Dialer& dialer_;
  BlockingEffects& blocking_;
  const Subscriber subscriber_;
  Pinger pinger_;
  std::shared_ptr<const View> view_;
  PingAnswer last_answer_;
  std::map<int, std::vector<kj::Own<kj::PromiseFulfiller<bool>>>> checks_;
  std::uint64_t timers_set_ = 0;
  kj::TaskSet timers_{*this};
};

}  // namespace rollcall::detail
