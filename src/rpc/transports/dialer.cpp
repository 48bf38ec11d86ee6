#include "rpc/transports/dialer.h"

#include <future>

#include "base/text.h"

namespace rollcall::detail {
namespace {

kj::Promise<std::vector<Address>> resolve_aside(Loop& loop, const Endpoint& endpoint) {
  struct Lookup {
    std::packaged_task<std::vector<Address>()> task;
    Doorbell finished;
  };
  const auto lookup = std::make_shared<Lookup>();
  lookup->task = decltype(lookup->task)([endpoint] { return resolve(endpoint); });
  auto addresses = lookup->task.get_future();
  auto observer = kj::heap<kj::UnixEventPort::FdObserver>(loop.port(), lookup->finished.fd(),
                                                          kj::UnixEventPort::FdObserver::OBSERVE_READ);
  auto finished = observer->whenBecomesReadable();
  // Detached, because nothing can interrupt a look-up.
  start_thread("rollcall-dns", [lookup] {
    lookup->task();
    lookup->finished.ring();
  }).detach();
  return finished.attach(kj::mv(observer))
      .attach(std::shared_ptr(lookup))
      .then([addresses = std::move(addresses)]() mutable -> kj::Promise<std::vector<Address>> {
        try {
          return addresses.get();
        } catch (const Error& error) {
          return to_kj(
              SystemError(error.what(), EHOSTUNREACH));  // It says nothing of whether the worker lives.
        }
      });
}

Dialer::Dialled dial_first_of(const Dialer& dialer, std::vector<Address> addresses, const PingTarget& target,
                              Purpose purpose) {
  auto first = dialer.dial(addresses.front(), target, purpose);
  addresses.erase(addresses.begin());
  if (addresses.empty()) return first;
  return first.catch_([dialer, rest = std::move(addresses), target, purpose](kj::Exception&&) {
    return dial_first_of(dialer, rest, target, purpose);
  });
}

}  // namespace

std::string job_name(const std::string& generation, int rank, std::uint64_t nonce) {
  return nonce == 0 ? concat(generation, '/', rank) : concat(generation, "/#", nonce);
}

Dialer::Dialled Dialer::dial(const PingTarget& target, Purpose purpose) const {
  const Endpoint endpoint{target.worker.ip, target.worker.port};
  if (const std::optional<Address> address = numeric_address(endpoint))
    return dial(*address, target, purpose);
  return catch_errors([&] {
    return resolve_aside(loop, endpoint).then([dialer = *this, target, purpose](std::vector<Address> found) {
      return dial_first_of(dialer, std::move(found), target, purpose);
    });
  });
}

Dialer::Dialled Dialer::dial(const Address& address, const PingTarget& target, Purpose purpose) const {
  return catch_errors([&] {
    const std::string job = job_name(target.generation, target.worker.rank, target.nonce);
    auto handshake = kj::heap(Handshake::client(token, {purpose, job, self.rank, self.incarnation}));
    return descriptors.await_room()
        .then([&loop = loop, address] { return AsyncSocket::connect(loop, address); })
        .then([handshake = kj::mv(handshake),
               timeout = unreachable_timeout](kj::Own<AsyncSocket> socket) mutable {
          socket->break_when_unreachable(timeout);
          auto shaken = socket->shake_hands(*handshake).attach(kj::mv(handshake));
          return shaken.then([socket = kj::mv(socket)]() mutable { return kj::mv(socket); });
        });
  });
}

}  // namespace rollcall::detail
