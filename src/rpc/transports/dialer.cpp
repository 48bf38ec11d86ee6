#include "rpc/transports/dialer.h"

#include <future>

#include "base/text.h"
#include "rendezvous/interfaces.h"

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

DialledSocket dial_host(const Dialer& dialer, const std::string& host, const PingTarget& target,
                        Purpose purpose) {
  const Endpoint endpoint{host, target.worker.port};
  if (const std::optional<Address> address = numeric_address(endpoint))
    return dialer.dial(*address, target, purpose);
  return resolve_aside(dialer.loop, endpoint).then([=](const std::vector<Address>& found) {
    return first_to_connect(dialer.loop, found.size(),
                            [=](std::size_t index) { return dialer.dial(found[index], target, purpose); });
  });
}

}  // namespace

std::string job_name(const std::string& generation, int rank, std::uint64_t nonce) {
  return nonce == 0 ? concat(generation, '/', rank) : concat(generation, "/#", nonce);
}

Dialer::Dialled Dialer::dial(const PingTarget& target, Purpose purpose) const {
  return catch_errors([&] {
    if (target.other_ips.empty()) return dial_host(*this, target.worker.ip, target, purpose);
    const std::string key = concat(target.worker.port, ',', target.worker.ip, ',', target.other_ips);
    if (const auto chosen = chosen_hosts->find(key); chosen != chosen_hosts->end())
      return dial_host(*this, chosen->second, target, purpose);

    const std::vector<std::string> hosts = hosts_to_try(list_hosts(target.worker.ip, target.other_ips));
    return first_to_connect(loop, hosts.size(), [=, self = *this](std::size_t index) {
      return dial_host(self, hosts[index], target, purpose)
          .then([chosen = self.chosen_hosts, key, host = hosts[index]](kj::Own<AsyncSocket> socket) {
            chosen->emplace(key, host);
            return socket;
          });
    });
  });
}

Dialer::Dialled Dialer::dial(const Address& address, const PingTarget& target, Purpose purpose) const {
  const Greeting greeting{purpose, job_name(target.generation, target.worker.rank, target.nonce), self.rank,
                          self.incarnation};
  return catch_errors([&] {
    return descriptors.await_room()
        .then([&loop = loop, address] { return AsyncSocket::connect(loop, address); })
        .then([greeting, credentials = credentials,
               timeout = unreachable_timeout](kj::Own<AsyncSocket> socket) {
          socket->break_when_unreachable(timeout);
          auto greeted = socket->greet(credentials, greeting);
          return greeted.then([socket = kj::mv(socket)]() mutable { return kj::mv(socket); });
        });
  });
}

}  // namespace rollcall::detail
