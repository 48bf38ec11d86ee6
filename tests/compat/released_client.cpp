// Talks to rollcall with nothing but Cap'n Proto and the released schemas.
//   released_client call HOST:PORT          calls a worker, and asks for its figures
//   released_client replay HOST:PORT FILE   sends a store a released client's bytes, and prints the replies
#include <capnp/rpc-twoparty.h>
#include <capnp/serialize.h>
#include <kj/async-io.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

#include "handshake.capnp.h"
#include "store.capnp.h"
#include "worker.capnp.h"

namespace {

namespace released = rollcall::wire;

void call_worker(kj::AsyncIoStream& stream, kj::WaitScope& scope) {
  capnp::TwoPartyClient client(stream);
  auto worker = client.bootstrap().castAs<released::Worker>();
  std::cout << "met " << worker.helloRequest().send().wait(scope).getInfo().getName().cStr() << '\n';

  const std::array<std::int32_t, 2> numbers{20, 22};
  const auto bytes = kj::arrayPtr(numbers.data(), numbers.size()).asBytes();
  auto put = worker.putRequest();
  put.setId(7);
  put.setSize(bytes.size());
  put.setPiece(bytes.slice(0, 4));
  put.send().wait(scope);
  auto add = worker.callRequest();
  add.setId(7);
  add.setFunction("add");
  add.setSignature("(i32,i32)->i32");
  add.setArguments(bytes.slice(4, 8));
  const auto sum = add.send().wait(scope);
  std::int32_t value = 0;
  if (sum.getResultSize() == sizeof value) std::memcpy(&value, sum.getResult().begin(), sizeof value);
  std::cout << "add gave " << value << '\n';

  auto fail = worker.callRequest();
  fail.setFunction("fail");
  fail.setSignature("()->void");
  std::cout << "fail gave code " << fail.send().wait(scope).getFailure().getCode() << '\n';

  auto status = worker.statusRequest();
  status.setListWorkers(true);
  const auto figures = status.send().wait(scope);
  std::cout << "rank " << figures.getStats().getWorker().getRank() << " of " << figures.getWorkers().size()
            << '\n';
}

class Blocking final : public kj::InputStream {
 public:
  Blocking(kj::AsyncIoStream& stream, kj::WaitScope& scope) : stream_(stream), scope_(scope) {}
  std::size_t tryRead(void* buffer, std::size_t least, std::size_t most) override {
    return stream_.tryRead(buffer, least, most).wait(scope_);
  }
  std::string take(std::size_t size) {
    std::string bytes(size, '\0');
    read(bytes.data(), size);
    return bytes;
  }

 private:
  kj::AsyncIoStream& stream_;
  kj::WaitScope& scope_;
};

// The recording is one handshake step and then requests, each of which waited for its reply.
void replay(kj::AsyncIoStream& stream, kj::WaitScope& scope, const char* path) {
  std::ifstream file(path, std::ios::binary);
  const std::string recording(std::istreambuf_iterator<char>(file), {});
  kj::ArrayInputStream left(kj::arrayPtr(recording.data(), recording.size()).asBytes());
  std::size_t sent = 0;
  const auto send_what_was_read = [&] {
    const std::size_t read = recording.size() - left.tryGetReadBuffer().size();
    stream.write(recording.data() + sent, read - sent).wait(scope);
    sent = read;
  };
  Blocking replies(stream, scope);

  left.skip(8);
  capnp::InputStreamMessageReader(left).getRoot<released::HandshakeStep>();
  send_what_was_read();
  std::cout << replies.take(8) << ' ';
  std::cout << capnp::InputStreamMessageReader(replies).getRoot<released::HandshakeStep>().hasRefusal()
            << '\n';

  while (sent < recording.size()) {
    capnp::InputStreamMessageReader request(left);
    for (const std::uint32_t size : request.getRoot<released::StoreRequest>().getSizes()) left.skip(size);
    send_what_was_read();
    capnp::InputStreamMessageReader message(replies);
    const auto reply = message.getRoot<released::StoreReply>();
    const auto operation = request.getRoot<released::StoreRequest>().getOperation();
    std::cout << kj::str(operation, ' ', reply.getOutcome()).cStr();
    if (operation != released::StoreOperation::GET) std::cout << ' ' << reply.getNumber();
    for (const std::uint64_t number : reply.getNumbers()) std::cout << " #" << number;
    for (const std::uint32_t size : reply.getSizes()) std::cout << ' ' << replies.take(size);
    std::cout << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  KJ_REQUIRE(argc >= 3, "see the top of released_client.cpp");
  auto io = kj::setupAsyncIo();
  auto stream =
      io.provider->getNetwork().parseAddress(argv[2]).wait(io.waitScope)->connect().wait(io.waitScope);
  if (std::string(argv[1]) == "call") {
    call_worker(*stream, io.waitScope);
  } else {
    replay(*stream, io.waitScope, argv[3]);
  }
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
