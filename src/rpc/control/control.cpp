#include "rpc/control/control.h"

#include <algorithm>

#include "rendezvous/report.h"
#include "rpc/control/server.h"
#include "rpc/control/timings.h"
#include "rpc/transports/link_opener.h"
#include "rpc/values/blocks.h"

namespace rollcall::detail {
namespace {

Duration longest_wait_for_descriptor(Duration peer_timeout) {
  const Duration longest = control::kLongestWaitForDescriptor;
  return has_limit(peer_timeout) ? std::min(peer_timeout / 4, longest) : longest;
}

}  // namespace

// Everything that lives on the loop's thread, and the upkeep that runs there once a second.
class Control::Plane {
 public:
  Plane(Control& control, ConnectionSettings settings, MembershipSettings machine, Fd listener,
        Dispatcher& dispatcher, Callbacks callbacks)
      : loop_(*control.loop_),
        settings_(std::move(settings)),
        dispatcher_(dispatcher),
        descriptors_(loop_, longest_wait_for_descriptor(settings_.peer_timeout),
                     [this](bool urgently) { close_idle(urgently); }),
        dialer_{loop_,
                descriptors_,
                settings_.credentials,
                settings_.unreachable_timeout(),
                machine.self.is_elastic ? kApplicant : ProcessId{machine.self.info.rank, 0},
                machine.self.is_elastic ? machine.self.nonce : 0},
        membership_(std::move(machine), dialer_, *control.blocking_,
                    {.on_view = std::move(callbacks.on_view),
                     .on_unreachable =
                         [this](int rank, const Error& cause) {
                           if (Link* const link = find_link(rank)) link->reset(cause, false);
                         },
                     .on_handlers =
                         [this](int rank, bool are_blocked) {
                           if (Link* const link = find_link(rank)) link->look_for_cycle(are_blocked);
                         },
                     .on_next_release_key =
                         [&control](std::string key) { control.next_release_key_ = std::move(key); }}),
        opener_(control.loop_, settings_, dialer_, membership_),
        server_({control.loop_, settings_, dialer_, dispatcher, membership_, std::move(callbacks.stats),
                 has_blocked_handlers_},
                std::move(listener)),
        upkeep_(keep_up().eagerlyEvaluate(nullptr)) {}

  void set_links(Links& links) { links_ = &links; }
  MembershipDriver& membership() { return membership_; }
  LinkOpener& opener() { return opener_; }

 private:
  Link* find_link(int rank) const { return links_ != nullptr ? links_->find(rank) : nullptr; }

  kj::Promise<void> keep_up() {
    return loop_.sleep(control::kUpkeepInterval).then([this] {
      Pool& pool = dispatcher_.pool();
      pool.check_progress();
      pool.unobserved_failures().log_counts(UnobservedFailures::kTimeBetweenCounts);
      for (const std::shared_ptr<Session>& session : dispatcher_.sessions()) session->renew_credit();
      if (links_ != nullptr) look_at_links();
      release_blocks_unused_since(Clock::now() - control::kTimeToKeepBlocks);
      return keep_up();
    });
  }

  void look_at_links() {
    const TimePoint since = Clock::now() - control::kShortestSuspiciousWait;
    has_blocked_handlers_ = dispatcher_.pool().waits().has_handler_blocked_since(since);
    event::RepliesOwed owed;
    for (const std::shared_ptr<Link>& link : links_->all()) {
      if (link->has_calls()) owed.ranks.push_back(link->rank());
      has_blocked_handlers_ = has_blocked_handlers_ || link->has_handler_blocked_since(since);
    }
    links_->to(dialer_.self.rank).look_for_cycle(has_blocked_handlers_);
    membership_.feed(owed);
  }

  void close_idle(bool urgently) {
    server_.close_quiet_connections(urgently ? control::kQuietPingConnectionWhenFull
                                             : control::kQuietPingConnection);
    for (const std::shared_ptr<Session>& session : dispatcher_.sessions()) session->ask_to_close_if_idle();
    if (links_ == nullptr || std::exchange(is_closing_links_, true)) return;
    // In a turn of its own, as it may be one of the machine's pings that is asking for room.
    closing_links_ = kj::evalLater([this] {
                       event::LinksClosed closed;
                       for (const std::shared_ptr<Link>& link : links_->all()) {
                         if (link->close_if_idle(false)) closed.ranks.push_back(link->rank());
                       }
                       membership_.feed(closed);
                       is_closing_links_ = false;
                     }).eagerlyEvaluate(nullptr);
  }

  Loop& loop_;
  const ConnectionSettings settings_;
  Dispatcher& dispatcher_;
  Links* links_ = nullptr;  // Null until the table has come.
  bool has_blocked_handlers_ = false;
  bool is_closing_links_ = false;
  DescriptorKeeper descriptors_;
  Dialer dialer_;
  MembershipDriver membership_;
  LinkOpener opener_;
  ControlServer server_;
  kj::Promise<void> closing_links_ = nullptr;
  kj::Promise<void> upkeep_;
};

Control::Control(ConnectionSettings connections, MembershipSettings membership, Fd listener,
                 Dispatcher& dispatcher, Callbacks callbacks)
    : pool_(dispatcher.pool()),
      loop_(std::make_shared<Loop>(kControlThreadName, pool_.disposer())),
      blocking_(std::make_shared<BlockingEffects>([this](Event event) { post(std::move(event)); })) {
  loop_->run([&] {
    auto plane = kj::heap<Plane>(*this, std::move(connections), std::move(membership), std::move(listener),
                                 dispatcher, std::move(callbacks));
    plane_ = plane.get();
    loop_->spawn(kj::Promise<void>(kj::NEVER_DONE).attach(kj::mv(plane)));
  });
}

Control::~Control() { stop(); }

void Control::stop() {
  loop_->stop();
  blocking_->close();
}

void Control::post(Event event) {
  loop_->post([this, event = std::move(event)] { plane_->membership().feed(event); });
}

void Control::set_links(Links& links) { plane_->set_links(links); }

void Control::use_store(const OpenedStore& opened, std::stop_token lifetime) {
  blocking_->use_store(
      opened.store ? std::make_shared<StoreRunner>(opened.store, std::move(lifetime), opened.dial_master)
                   : nullptr);
}

void Control::run_request(Event request, Awaited awaited) {
  BlockingWait wait(std::move(awaited), &pool_.waits());
  blocking_->run_request(std::move(request), wait, pool_.activity());
}

void Control::abandon() { post(event::Abandoned{}); }

std::function<bool()> Control::watch_next_barrier() {
  return [blocking = blocking_, request = blocking_->next_request(), key = next_release_key_] {
    return blocking->has_barrier_opened(request, key);
  };
}

void Control::connect(Callee callee) {
  loop_->post([this, callee] { plane_->opener().connect(callee); });
}

void Control::diagnose(Callee callee, const Error& cause) {
  loop_->post([this, callee, cause] {
    plane_->opener().reset_if_alive(
        callee, concat("that worker is alive, but the call may or may not have run: ", cause.what()), true);
  });
}

}  // namespace rollcall::detail
