#include "cli/common/outside_client.h"

#include <future>

#include "base/text.h"
#include "net/message.h"

namespace rollcall::detail {
namespace {

kj::Exception wrong_token() {
  return to_kj(Error(ErrorCode::unauthenticated, "it has another token; set ROLLCALL_TOKEN to the job's"));
}

}  // namespace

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

kj::Promise<kj::Own<AsyncSocket>> OutsideClient::connect(std::vector<Address> addresses) {
  auto first = catch_errors([&] { return AsyncSocket::connect(loop_, addresses.front()); });
  addresses.erase(addresses.begin());
  if (addresses.empty()) return first;
  return first.catch_([this, addresses](kj::Exception&&) { return connect(addresses); });
}

kj::Promise<void> OutsideClient::prove_token(wire::Worker::Client& worker) {
  return worker.helloRequest().send().then([this, &worker](auto&& hello) -> kj::Promise<void> {
    if (!hello.hasChallenge()) return kj::READY_NOW;
    const std::string nonce = random_bytes(kNonceSize);
    const std::string transcript = concat(as_view(hello.getChallenge()), nonce);
    auto request = worker.helloRequest();
    request.setNonce(as_data(nonce));
    request.setProof(as_data(token_proof(access_.token, "client", transcript)));
    return request.send().then(
        [expected = token_proof(access_.token, "server", transcript)](auto&& reply) -> kj::Promise<void> {
          if (proofs_match(expected, as_view(reply.getProof()))) return kj::READY_NOW;
          return wrong_token();
        },
        [](kj::Exception&& failure) -> kj::Promise<void> {
          return failure.getType() == kj::Exception::Type::DISCONNECTED ? kj::mv(failure) : wrong_token();
        });
  });
}

}  // namespace rollcall::detail
