#include "cli/common/outside_client.h"

#include <future>

#include "base/text.h"
#include "net/connect_race.h"
#include "net/message.h"
#include "rendezvous/interfaces.h"

namespace rollcall::detail {
namespace {

kj::Exception wrong_token() {
  return to_kj(Error(ErrorCode::unauthenticated, "it has another token; set ROLLCALL_TOKEN to the job's"));
}

}  // namespace

std::vector<Address> addresses_of(const WorkerInfo& worker, const std::string& other_ips) {
  const std::vector<std::string> hosts = hosts_to_try(list_hosts(worker.ip, other_ips));
  std::vector<Address> addresses;
  for (const std::string& host : hosts) {
    try {
      for (const Address& address : resolve({host, worker.port})) addresses.push_back(address);
    } catch (const Error&) {
      if (addresses.empty() && &host == &hosts.back()) throw;
    }
  }
  return addresses;
}

void OutsideClient::run(const Access& access, const std::function<kj::Promise<void>(OutsideClient&)>& start) {
  std::promise<void> ended;
  Loop loop("rollcall-client");
  loop.run([&] {
    auto client = kj::heap<OutsideClient>(loop, access);
    kj::Promise<void> work = start(*client);
    loop.spawn(work.attach(kj::mv(client))
                   .then([&ended] { ended.set_value(); },
                         [&ended](kj::Exception&& failure) {
                           ended.set_exception(std::make_exception_ptr(to_error(failure)));
                         }));
  });
  ended.get_future().get();
}

kj::Promise<void> OutsideClient::talk(const std::vector<Address>& addresses, Conversation conversation) {
  auto ended =
      connect(addresses).then([this, conversation = std::move(conversation)](kj::Own<AsyncSocket> socket) {
        auto connection = kj::heap<RpcConnection>(kj::mv(socket));
        wire::Worker::Client& worker = connection->worker();
        auto held = prove_token(worker).then([&worker, conversation] { return conversation(worker); });
        return held.attach(kj::mv(connection));
      });
  return loop_.within(access_.timeout, "its answer", kj::mv(ended));
}

DialledSocket OutsideClient::connect(const std::vector<Address>& addresses) {
  return first_to_connect(loop_, addresses.size(), [this, addresses](std::size_t index) {
    return AsyncSocket::connect(loop_, addresses[index]).then([this](kj::Own<AsyncSocket> socket) {
      auto secured = socket->start_tls(access_.credentials);
      return secured.then([socket = kj::mv(socket)]() mutable { return kj::mv(socket); });
    });
  });
}

kj::Promise<void> OutsideClient::prove_token(wire::Worker::Client& worker) {
  using Hello = capnp::Response<wire::Worker::HelloResults>;
  auto answered = worker.helloRequest().send().catch_([this](kj::Exception&& failure) -> kj::Promise<Hello> {
    if (access_.credentials.tls) return kj::mv(failure);
    return to_kj(Error(ErrorCode::unavailable, concat(failure.getDescription().cStr(),
                                                      "; if the job has TLS on, set ROLLCALL_TLS=1")));
  });
  return answered.then([this, &worker](Hello&& hello) -> kj::Promise<void> {
    if (!hello.hasChallenge()) return kj::READY_NOW;
    const std::string nonce = random_bytes(kNonceSize);
    const std::string transcript = concat(as_view(hello.getChallenge()), nonce);
    auto request = worker.helloRequest();
    request.setNonce(as_data(nonce));
    request.setProof(as_data(token_proof(access_.credentials.token, "client", transcript)));
    return request.send().then(
        [expected = token_proof(access_.credentials.token, "server", transcript)](
            auto&& reply) -> kj::Promise<void> {
          if (proofs_match(expected, as_view(reply.getProof()))) return kj::READY_NOW;
          return wrong_token();
        },
        [](kj::Exception&& failure) -> kj::Promise<void> {
          return failure.getType() == kj::Exception::Type::DISCONNECTED ? kj::mv(failure) : wrong_token();
        });
  });
}

}  // namespace rollcall::detail
