#include "rpc/control/control.h"

#include <algorithm>
#include <future>
#include <list>

#include "base/log.h"
#include "net/message.h"
#include "rpc/control/server.h"
#include "rpc/transports/capnp_transport.h"
#include "rpc/transports/transports.h"
#include "rpc/values/blocks.h"

namespace rollcall::detail {
namespace {

constexpr Duration kTimeToSpreadLosses{0.25};

// A ping that waits for a descriptor counts as unanswered meanwhile.
Duration patience_for_descriptors(const Config& config) {
  constexpr Duration kLongest{5};
  return config.peer_timeout > forever ? std::min(config.peer_timeout / 4, kLongest) : kLongest;
}

// A watch from before the table or after the last barrier, which reports to a callback.
class Lookout final : private Watch::Observer {
 public:
  Lookout(const ControlState& state, const WorkerInfo& worker, bool known_alive,
          std::function<void(const std::string&)> on_lost)
      : known_alive_(known_alive),
        on_lost_(std::move(on_lost)),
        watch_(state.dialer, worker, state.config.peer_timeout, *this) {}

 private:
  void on_answer(int rank, wire::Worker::PingResults::Reader) override {
    if (!std::exchange(known_alive_, true)) log_debug("rank ", rank, " has answered for the first time");
  }
  void on_gone(int, const std::string& reason, Duration) override {
    if (known_alive_) on_lost_(reason);
  }

  bool known_alive_;
  std::function<void(const std::string&)> on_lost_;
  Watch watch_;
};

// Runs `start` on the loop and blocks for the promise that it returns. A failure, or the loop stopping, is
// false.
template <class Start>
bool await_on_loop(Loop& loop, Start start) {
  auto result = std::make_shared<std::promise<bool>>();
  std::future<bool> outcome = result->get_future();
  loop.post([&loop, &start, result = std::move(result)] {
    loop.spawn(kj::evalNow([&] { return start(); }).then([result](bool value) { result->set_value(value); }));
  });
  try {
    return outcome.get();
  } catch (const std::future_error&) {
    return false;
  }
}

}  // namespace

// Everything that lives on the loop's thread.
class Control::Plane {
 public:
  Plane(const std::shared_ptr<Loop>& loop, const Config& config, Fd listener, Dispatcher& dispatcher,
        Losses& losses, const Reporter& reporter)
      : descriptors(*loop, patience_for_descriptors(config), [this](bool urgently) { close_idle(urgently); }),
        state{loop,   config,   dispatcher,
              losses, reporter, Dialer{*loop, descriptors, config.plan.token, config.plan.rank}},
        server_(state, std::move(listener)),
        housekeeping_(keep_house().eagerlyEvaluate(nullptr)) {}

  void connect(const std::shared_ptr<Link>& link) {
    if (state.watcher.get() == nullptr)
      return link->reset(Error(ErrorCode::not_initialized, "the job has ended"), false);
    state.watcher->add_task(descriptors.in_turn([this, link] {
      return state.watcher->check(link->worker().rank).then([this, link](bool answered) -> kj::Promise<void> {
        if (!answered) return kj::READY_NOW;
        return open_best(link).catch_([this, link](kj::Exception&& failure) {
          reset_if_alive(link, concat("cannot connect to that worker: ", failure.getDescription().cStr()),
                         false);
        });
      });
    }));
  }

  void reset_if_alive(const std::shared_ptr<Link>& link, const std::string& reason, bool retry_unsent) {
    const Error cause(ErrorCode::unavailable, reason);
    if (state.watcher.get() == nullptr) return link->reset(cause, false);
    state.watcher->add_task(
        state.watcher->check(link->worker().rank).then([link, cause, retry_unsent](bool answered) {
          if (answered) link->reset(cause, retry_unsent);
        }));
  }

  DescriptorKeeper descriptors;
  ControlState state;
  Links* links = nullptr;  // Null until the table has come.
  std::list<Lookout> lookouts;

 private:
  using Opener = kj::Promise<void> (Plane::*)(const std::shared_ptr<Link>&);

  kj::Promise<void> open_best(const std::shared_ptr<Link>& link) {
    switch (state.config.transport) {
      case TransportChoice::shm:
        return open_first_of({&Plane::open_shm}, link);
      case TransportChoice::tcp:
        return open_first_of({&Plane::open_tcp}, link);
      case TransportChoice::capnp:
        return open_first_of({&Plane::open_capnp}, link);
      case TransportChoice::automatic:
        break;
    }
    return open_first_of({&Plane::open_shm, &Plane::open_tcp, &Plane::open_capnp}, link);
  }

  kj::Promise<void> open_first_of(std::vector<Opener> openers, const std::shared_ptr<Link>& link) {
    auto opened =
        state.loop->within(state.config.handshake.time, "connecting", (this->*openers.front())(link));
    openers.erase(openers.begin());
    if (openers.empty()) return opened;
    return opened.catch_([this, openers, link](kj::Exception&& failure) {
      log_line(openers.front() == &Plane::open_capnp ? LogLevel::warn : LogLevel::debug,
               concat("falling back to a slower transport to ", quote(link->worker().name), ": ",
                      failure.getDescription().cStr()));
      return open_first_of(openers, link);
    });
  }

  // Whether two workers can share memory is found out by trying: only then does the socket's name lead
  // anywhere.
  kj::Promise<void> open_shm(const std::shared_ptr<Link>& link) {
    return state.watcher->client(link->worker().rank)
        .openLaneRequest()
        .send()
        .then([this, link](auto&& offer) {
          return state.dialer.dial(unix_address(as_view(offer.getSocketName())), link->worker().rank,
                                   Purpose::lane);
        })
        .then([this, link](kj::Own<AsyncSocket> socket) {
          auto offered = socket->peek();
          return offered.then([this, link, socket = kj::mv(socket)](char) mutable {
            return catch_errors([&]() -> kj::Promise<void> {
              open_calling_lane(accept_shm_stream(socket->release(), state.config.single_copy), link);
              return kj::READY_NOW;
            });
          });
        })
        .catch_([](kj::Exception&& failure) -> kj::Promise<void> {
          return to_kj(Error(ErrorCode::unavailable,
                             concat("the two cannot share memory (", failure.getDescription().cStr(), ')')));
        });
  }

  kj::Promise<void> open_tcp(const std::shared_ptr<Link>& link) {
    return state.dialer.dial(link->worker(), Purpose::lane).then([this, link](kj::Own<AsyncSocket> socket) {
      socket->break_when_unreachable(state.config.unreachable_timeout());
      return catch_errors([&]() -> kj::Promise<void> {
        open_calling_lane(make_tcp_stream(socket->release()), link);
        return kj::READY_NOW;
      });
    });
  }

  kj::Promise<void> open_capnp(const std::shared_ptr<Link>& link) {
    return state.dialer.dial(link->worker(), Purpose::control)
        .then([this, link](kj::Own<AsyncSocket> socket) {
          socket->break_when_unreachable(state.config.unreachable_timeout());
          open_capnp_transport(state.loop, kj::mv(socket), link);
        });
  }

  // A brief nested call says nothing about a deadlock.
  void look_for_blocked_handlers() {
    const TimePoint since = Clock::now() - std::chrono::milliseconds(500);
    state.has_blocked_handlers = state.dispatcher.pool().waits().has_handler_blocked_since(since) ||
                                 std::ranges::any_of(links->all(), [since](const auto& link) {
                                   return link->has_handler_blocked_since(since);
                                 });
    links->to(state.config.plan.rank).look_for_cycle(state.has_blocked_handlers);
  }

  void close_idle(bool urgently) {
    // A worker that cares about this one pings every second.
    server_.close_quiet_watches(Duration(urgently ? 0.1 : 2.5));
    for (const std::shared_ptr<Session>& session : state.dispatcher.sessions())
      session->ask_to_close_if_idle();
    if (state.watcher.get() == nullptr || std::exchange(is_closing_links_, true)) return;
    // In a turn of its own, as it may be a watch that is asking for room.
    state.watcher->add_task(kj::evalLater([this] {
      is_closing_links_ = false;
      for (const std::shared_ptr<Link>& link : links->all()) {
        if (link->close_if_idle()) state.watcher->drop_watch(link->worker().rank);
      }
    }));
  }

  kj::Promise<void> keep_house() {
    return state.loop->sleep(Duration(1)).then([this] {
      Pool& pool = state.dispatcher.pool();
      pool.check_progress();
      pool.unobserved_failures().log_counts(UnobservedFailures::kTimeBetweenCounts);
      for (const std::shared_ptr<Session>& session : state.dispatcher.sessions()) session->renew_credit();
      if (links != nullptr) look_for_blocked_handlers();
      release_blocks_unused_since(Clock::now() - std::chrono::seconds(5));
      return keep_house();
    });
  }

  bool is_closing_links_ = false;
  ControlServer server_;
  kj::Promise<void> housekeeping_;
};

Control::Control(const Config& config, Fd listener, Dispatcher& dispatcher, Losses& losses,
                 const Reporter& reporter)
    : loop_(std::make_shared<Loop>("rollcall-ctrl", dispatcher.pool().disposer())) {
  loop_->run([&] {
    auto plane = kj::heap<Plane>(loop_, config, std::move(listener), dispatcher, losses, reporter);
    plane_ = plane.get();
    loop_->spawn(kj::Promise<void>(kj::NEVER_DONE).attach(kj::mv(plane)));
  });
}

Control::~Control() { stop(); }

void Control::stop() { loop_->stop(); }

void Control::start(std::shared_ptr<const Roster> roster, Links& links) {
  loop_->run([&] {
    ControlState& state = plane_->state;
    state.roster = std::move(roster);
    plane_->links = &links;
    state.watcher =
        kj::heap<Watcher>(state.dialer, state.config.peer_timeout, *state.roster, state.losses, links);
  });
}

void Control::note_loss(int rank) {
  loop_->post([this, rank] {
    if (plane_->state.watcher.get() != nullptr) plane_->state.watcher->note_loss(rank);
  });
}

void Control::check_master() {
  await_on_loop(*loop_, [this]() -> kj::Promise<bool> {
    if (plane_->state.watcher.get() == nullptr) return false;
    return plane_->state.watcher->check(0);
  });
}

void Control::spread_losses(const std::optional<Loss>& farewell) {
  await_on_loop(*loop_, [&]() -> kj::Promise<bool> {
    if (plane_->state.watcher.get() == nullptr) return false;
    return loop_
        ->within(kTimeToSpreadLosses, "telling of losses", plane_->state.watcher->spread_losses(farewell))
        .then([] { return true; });
  });
}

void Control::enter_generation(const std::string& generation) {
  loop_->run([&] { plane_->state.dialer.generation = generation; });
}

bool Control::answers(const Member& master, Duration patience) {
  return await_on_loop(*loop_, [&] {
    Dialer dialer = plane_->state.dialer;
    dialer.generation = master.generation;
    return loop_->within(patience, "asking rank 0", dialer.dial(master.info, Purpose::control))
        .then([](kj::Own<AsyncSocket>) { return true; });
  });
}

void Control::watch(const WorkerInfo& worker, bool known_alive,
                    std::function<void(const std::string&)> on_lost) {
  loop_->post([this, worker, known_alive, on_lost = std::move(on_lost)] {
    plane_->lookouts.emplace_back(plane_->state, worker, known_alive, on_lost);
  });
}

void Control::end_watches() {
  await_on_loop(*loop_, [this]() -> kj::Promise<bool> {
    plane_->lookouts.clear();
    plane_->state.watcher = nullptr;
    return true;
  });
}

void Control::connect(std::shared_ptr<Link> link) {
  loop_->post([this, link = std::move(link)] { plane_->connect(link); });
}

void Control::diagnose(std::shared_ptr<Link> link, const Error& cause) {
  loop_->post([this, link = std::move(link), cause] {
    plane_->reset_if_alive(
        link, concat("that worker is alive, but the call may or may not have run: ", cause.what()), true);
  });
}

}  // namespace rollcall::detail
