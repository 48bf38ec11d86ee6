#include "rpc/transports/link_opener.h"

#include <cerrno>

#include "base/log.h"
#include "net/message.h"
#include "rpc/transports/capnp_transport.h"
#include "rpc/transports/timings.h"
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

void LinkOpener::connect(Callee callee) {
  tasks_.add(dialer_.descriptors.in_turn([this, callee] {
    return check_and_open(allowed_openers(), callee, kRetriesForBusyWorker)
        .catch_([this, callee](kj::Exception&& failure) {
          reset_if_alive(callee, concat("cannot connect to that worker: ", failure.getDescription().cStr()),
                         false);
        });
  }));
}

kj::Promise<void> LinkOpener::check_and_open(const std::vector<Opener>& openers, Callee callee, int retries) {
  if (!is_alive(callee)) return kj::READY_NOW;
  return membership_.check(callee.link.rank()).then([=, this](bool answered) -> kj::Promise<void> {
    if (!answered || !is_alive(callee)) return kj::READY_NOW;
    return open_first_of(openers, callee, retries);
  });
}

void LinkOpener::reset_if_alive(Callee callee, const std::string& reason, bool retry_unsent) {
  if (!is_alive(callee)) return;
  tasks_.add(membership_.check(callee.link.rank()).then([this, callee, reason, retry_unsent](bool answered) {
    if (answered && is_alive(callee)) callee.link.reset(Error(ErrorCode::unavailable, reason), retry_unsent);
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

kj::Promise<void> LinkOpener::open_first_of(std::vector<Opener> openers, Callee callee, int retries) {
  const TimePoint start = Clock::now();
  auto opened = loop_->within(settings_.handshake.time, "connecting", (this->*openers.front())(callee));
  return opened.catch_([this, openers, callee, retries,
                        start](kj::Exception&& failure) mutable -> kj::Promise<void> {
    if (!is_alive(callee)) return kj::READY_NOW;
    // Either side's time limit may have ended the try.
    const bool was_slow =
        has_limit(settings_.handshake.time) && Clock::now() - start > settings_.handshake.time / 2;
    if (was_slow && retries > 0) return check_and_open(openers, callee, retries - 1);
    // A worker hangs up if it has accepted the lane with its last descriptor, and lacks one for the memory.
    if (openers == std::vector{&LinkOpener::open_shm} && error_number(failure) == ECONNRESET && retries > 0) {
      return loop_->sleep(kSharedMemoryRetryPause).then([=, this] {
        return check_and_open(openers, callee, retries - 1);
      });
    }
    std::string reason = failure.getDescription().cStr();
    if (openers.front() == &LinkOpener::open_shm)
      reason = concat("the two cannot share memory (", reason, ')');
    openers.erase(openers.begin());
    if (openers.empty()) return to_kj(Error(ErrorCode::unavailable, reason));
    log_line(openers.front() == &LinkOpener::open_capnp ? LogLevel::warn : LogLevel::debug,
             concat("falling back to a slower transport to ", quote(callee.link.name()), ": ", reason));
    return open_first_of(openers, callee, retries);
  });
}

PingTarget LinkOpener::target_of(Callee callee) const {
  return ping_target(*membership_.view(), callee.link.rank(), dialer_.generation);
}

bool LinkOpener::is_alive(Callee callee) const {
  const View& view = *membership_.view();
  return view.is_alive(callee.link.rank()) && view.incarnation(callee.link.rank()) == callee.incarnation;
}

// Whether two workers can share memory is found out by trying: only then does the socket's name lead
// anywhere.
kj::Promise<void> LinkOpener::open_shm(Callee callee) {
  return membership_.client(callee.link.rank())
      .openLaneRequest()
      .send()
      .then([this, callee](auto&& offer) {
        return dialer_.dial(unix_address(as_view(offer.getSocketName())), target_of(callee), Purpose::lane);
      })
      .then([this, callee](kj::Own<AsyncSocket> socket) {
        auto offered = socket->peek();
        return offered.then([this, callee, socket = kj::mv(socket)](char) mutable {
          return catch_errors([&]() -> kj::Promise<void> {
            if (!is_alive(callee)) return kj::READY_NOW;
            open_calling_lane(accept_shm_stream(socket->release(), settings_.single_copy),
                              callee.link.shared_from_this());
            return kj::READY_NOW;
          });
        });
      });
}

kj::Promise<void> LinkOpener::open_tcp(Callee callee) {
  return dialer_.dial(target_of(callee), Purpose::lane).then([this, callee](kj::Own<AsyncSocket> socket) {
    return catch_errors([&]() -> kj::Promise<void> {
      if (is_alive(callee))
        open_calling_lane(make_tcp_stream(socket->release()), callee.link.shared_from_this());
      return kj::READY_NOW;
    });
  });
}

kj::Promise<void> LinkOpener::open_capnp(Callee callee) {
  return dialer_.dial(target_of(callee), Purpose::control).then([this, callee](kj::Own<AsyncSocket> socket) {
    if (is_alive(callee)) open_capnp_transport(loop_, kj::mv(socket), callee.link.shared_from_this());
  });
}

void LinkOpener::taskFailed(kj::Exception&& exception) { log_debug(exception.getDescription().cStr()); }

}  // namespace rollcall::detail
