#include "rpc/transports/link_opener.h"

#include "base/log.h"
#include "net/message.h"
#include "rpc/transports/capnp_transport.h"
#include "rpc/transports/transports.h"

namespace rollcall::detail {
namespace {

// A worker that answers pings but is too slow with a handshake is busy, as when hundreds connect to it at
// once. It gets this many more tries, each as long as a handshake may take.
constexpr int kRetriesForBusyWorker = 12;

}  // namespace

LinkOpener::LinkOpener(std::shared_ptr<Loop> loop, const ConnectionSettings& settings, const Dialer& dialer,
                       PeerChecker& membership)
    : loop_(std::move(loop)), settings_(settings), dialer_(dialer), membership_(membership) {}

void LinkOpener::connect(const std::shared_ptr<Link>& link) {
  tasks_.add(dialer_.descriptors.in_turn([this, link] {
    return check_and_open(allowed_openers(), link, kRetriesForBusyWorker)
        .catch_([this, link](kj::Exception&& failure) {
          reset_if_alive(link, concat("cannot connect to that worker: ", failure.getDescription().cStr()),
                         false);
        });
  }));
}

kj::Promise<void> LinkOpener::check_and_open(const std::vector<Opener>& openers,
                                             const std::shared_ptr<Link>& link, int retries) {
  return membership_.check(link->worker().rank).then([=, this](bool answered) -> kj::Promise<void> {
    if (!answered) return kj::READY_NOW;
    return open_first_of(openers, link, retries);
  });
}

void LinkOpener::reset_if_alive(const std::shared_ptr<Link>& link, const std::string& reason,
                                bool retry_unsent) {
  tasks_.add(membership_.check(link->worker().rank).then([link, reason, retry_unsent](bool answered) {
    if (answered) link->reset(Error(ErrorCode::unavailable, reason), retry_unsent);
  }));
}

std::vector<LinkOpener::Opener> LinkOpener::allowed_openers() const {
  switch (settings_.transport) {
    case TransportChoice::shm:
      return {&LinkOpener::open_shm};
    case TransportChoice::tcp:
      return {&LinkOpener::open_tcp};
    case TransportChoice::capnp:
      return {&LinkOpener::open_capnp};
    case TransportChoice::automatic:
      break;
  }
  return {&LinkOpener::open_shm, &LinkOpener::open_tcp, &LinkOpener::open_capnp};
}

kj::Promise<void> LinkOpener::open_first_of(std::vector<Opener> openers, const std::shared_ptr<Link>& link,
                                            int retries) {
  const TimePoint start = Clock::now();
  auto opened = loop_->within(settings_.handshake.time, "connecting", (this->*openers.front())(link));
  return opened.catch_(
      [this, openers, link, retries, start](kj::Exception&& failure) mutable -> kj::Promise<void> {
        // Either side's time limit may have ended the try.
        const bool was_slow =
            has_limit(settings_.handshake.time) && Clock::now() - start > settings_.handshake.time / 2;
        if (was_slow && retries > 0) return check_and_open(openers, link, retries - 1);
        openers.erase(openers.begin());
        if (openers.empty()) return kj::mv(failure);
        log_line(openers.front() == &LinkOpener::open_capnp ? LogLevel::warn : LogLevel::debug,
                 concat("falling back to a slower transport to ", quote(link->worker().name), ": ",
                        failure.getDescription().cStr()));
        return open_first_of(openers, link, retries);
      });
}

PingTarget LinkOpener::target_of(const Link& link) const {
  return ping_target(*membership_.view(), link.worker().rank, dialer_.generation);
}

// Whether two workers can share memory is found out by trying: only then does the socket's name lead
// anywhere.
kj::Promise<void> LinkOpener::open_shm(const std::shared_ptr<Link>& link) {
  return membership_.client(link->worker().rank)
      .openLaneRequest()
      .send()
      .then([this, link](auto&& offer) {
        return dialer_.dial(unix_address(as_view(offer.getSocketName())), target_of(*link), Purpose::lane);
      })
      .then([this, link](kj::Own<AsyncSocket> socket) {
        auto offered = socket->peek();
        return offered.then([this, link, socket = kj::mv(socket)](char) mutable {
          return catch_errors([&]() -> kj::Promise<void> {
            open_calling_lane(accept_shm_stream(socket->release(), settings_.single_copy), link);
            return kj::READY_NOW;
          });
        });
      })
      .catch_([](kj::Exception&& failure) -> kj::Promise<void> {
        return to_kj(Error(ErrorCode::unavailable,
                           concat("the two cannot share memory (", failure.getDescription().cStr(), ')')));
      });
}

kj::Promise<void> LinkOpener::open_tcp(const std::shared_ptr<Link>& link) {
  return dialer_.dial(target_of(*link), Purpose::lane).then([link](kj::Own<AsyncSocket> socket) {
    return catch_errors([&]() -> kj::Promise<void> {
      open_calling_lane(make_tcp_stream(socket->release()), link);
      return kj::READY_NOW;
    });
  });
}

kj::Promise<void> LinkOpener::open_capnp(const std::shared_ptr<Link>& link) {
  return dialer_.dial(target_of(*link), Purpose::control).then([this, link](kj::Own<AsyncSocket> socket) {
    open_capnp_transport(loop_, kj::mv(socket), link);
  });
}

void LinkOpener::taskFailed(kj::Exception&& exception) { log_debug(exception.getDescription().cStr()); }

}  // namespace rollcall::detail
