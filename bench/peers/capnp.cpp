// Stock Cap'n Proto RPC, with everything on the event loop's thread, and arrays sent without a copy.

#include <capnp/rpc-twoparty.h>
#include <kj/async-io.h>

#include "harness.h"
#include "schema/peer.capnp.h"

namespace bench {
namespace {

constexpr capnp::ReaderOptions kAnySize{.traversalLimitInWords = 1ULL << 40};

std::span<const Word> as_words(capnp::Data::Reader data) {
  return {reinterpret_cast<const Word*>(data.begin()), data.size() / sizeof(Word)};
}

template <class Builder>
void attach_array(Builder message, std::span<const Word> array) {
  const capnp::Data::Reader data(reinterpret_cast<const kj::byte*>(array.data()), array.size_bytes());
  message.adoptArray(capnp::Orphanage::getForMessageContaining(message).referenceExternalData(data));
}

class PeerServer final : public Peer::Server {
 public:
  explicit PeerServer(const Cell& cell) : cell_(cell) {}

  kj::Promise<void> add(AddContext context) override {
    const int sum = context.getParams().getA() + context.getParams().getB();
    context.getResults(capnp::MessageSize{2, 0}).setSum(sum);
    return kj::READY_NOW;
  }

  kj::Promise<void> put(PutContext context) override {
    context.getResults().setChecksum(checksum(as_words(context.getParams().getArray())));
    return kj::READY_NOW;
  }

  kj::Promise<void> get(GetContext context) override {
    attach_array(context.getResults(), result_array(cell_, context.getParams().getIndex()));
    return kj::READY_NOW;
  }

 private:
  const Cell& cell_;
};

class CapnpClient : public Client {
 public:
  CapnpClient(Peer::Client peer, kj::WaitScope& scope) : peer_(kj::mv(peer)), scope_(scope) {}
  ~CapnpClient() noexcept override = default;

  int add(int a, int b) override { return send_add(a, b).wait(scope_).getSum(); }

  void add_many(int a, std::span<int> sums) override {
    auto calls = kj::heapArrayBuilder<capnp::RemotePromise<Peer::AddResults>>(sums.size());
    for (std::size_t i = 0; i < sums.size(); ++i) calls.add(send_add(a, static_cast<int>(i)));
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = calls[i].wait(scope_).getSum();
  }

  Word put(std::span<const Word> argument) override {
    auto request = peer_.putRequest();
    attach_array<Peer::PutParams::Builder>(request, argument);
    return request.send().wait(scope_).getChecksum();
  }

  std::span<const Word> get(int which) override {
    response_ = nullptr;
    auto request = peer_.getRequest();
    request.setIndex(which);
    response_ = kj::heap(request.send().wait(scope_));
    return as_words(response_->getArray());
  }

 private:
  capnp::RemotePromise<Peer::AddResults> send_add(int a, int b) {
    auto request = peer_.addRequest(capnp::MessageSize{2, 0});
    request.setA(a);
    request.setB(b);
    return request.send();
  }

  Peer::Client peer_;
  kj::WaitScope& scope_;
  kj::Own<capnp::Response<Peer::GetResults>> response_;
};

void work(const Cell& cell, Seat& seat) {
  using capnp::rpc::twoparty::Side;
  auto io = kj::setupAsyncIo();
  const auto loopback = [&](int port) {
    return io.provider->getNetwork().parseAddress("127.0.0.1", port).wait(io.waitScope);
  };
  if (seat.is_server()) {
    auto listener = loopback(0)->listen();
    seat.exchange_ports(static_cast<int>(listener->getPort()));
    auto stream = listener->accept().wait(io.waitScope);
    capnp::TwoPartyVatNetwork network(*stream, Side::SERVER, kAnySize);
    const auto system = capnp::makeRpcServer(network, kj::heap<PeerServer>(cell));
    network.onDisconnect().wait(io.waitScope);
  } else {
    auto address = loopback(seat.exchange_ports());
    auto stream = address->connect().wait(io.waitScope);
    capnp::TwoPartyVatNetwork network(*stream, Side::CLIENT, kAnySize);
    auto system = capnp::makeRpcClient(network);
    capnp::MallocMessageBuilder server_id;
    server_id.initRoot<capnp::rpc::twoparty::VatId>().setSide(Side::SERVER);
    CapnpClient client(system.bootstrap(server_id.getRoot<capnp::rpc::twoparty::VatId>()).castAs<Peer>(),
                       io.waitScope);
    measure(client, cell, [&] { seat.wait_for_clients(); });
  }
}

void run(const Cell& cell) {
  run_workers(cell, [&](Seat& seat) { work(cell, seat); });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_cell(argc, argv, bench::run); }
