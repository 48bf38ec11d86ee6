// Calls a worker with nothing but Cap'n Proto, libcrypto and schema/: `stock_client HOST:PORT`.
// The job's token, if it has one, is in ROLLCALL_TOKEN.
#include <capnp/rpc-twoparty.h>
#include <kj/async-io.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>

#include "schema/worker.capnp.h"

namespace {

using rollcall::wire::Worker;

kj::Array<kj::byte> proof_of(const std::string& token, kj::StringPtr role, capnp::Data::Reader challenge,
                             capnp::Data::Reader nonce) {
  const kj::String text = kj::str(role, challenge.asChars(), nonce.asChars());
  auto proof = kj::heapArray<kj::byte>(32);
  HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()), text.asBytes().begin(), text.size(),
       proof.begin(), nullptr);
  return proof;
}

void prove_token(Worker::Client& worker, const std::string& token, kj::WaitScope& scope) {
  const auto first = worker.helloRequest().send().wait(scope);
  auto nonce = kj::heapArray<kj::byte>(16);
  RAND_bytes(nonce.begin(), 16);
  auto request = worker.helloRequest();
  request.setNonce(nonce);
  request.setProof(proof_of(token, "client", first.getChallenge(), nonce));
  const auto second = request.send().wait(scope);
  const auto expected = proof_of(token, "server", first.getChallenge(), nonce);
  KJ_REQUIRE(second.getProof() == expected.asPtr().asConst(), "the worker does not know the token");
  std::cout << "met " << second.getInfo().getName().cStr() << '\n';
}

void call(Worker::Client& worker, const char* function, const char* signature,
          kj::ArrayPtr<const kj::byte> arguments, kj::WaitScope& scope) {
  auto request = worker.callRequest();
  request.setFunction(function);
  request.setSignature(signature);
  request.setArguments(arguments);
  const auto response = request.send().wait(scope);
  std::int32_t result = 0;
  if (response.getResult().size() == sizeof result)
    std::memcpy(&result, response.getResult().begin(), sizeof result);
  std::cout << function << ": "
            << (response.hasFailure() ? response.getFailure().getMessage().cStr() : std::to_string(result))
            << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  KJ_REQUIRE(argc == 2, "usage: stock_client HOST:PORT");
  auto io = kj::setupAsyncIo();
  auto stream =
      io.provider->getNetwork().parseAddress(argv[1]).wait(io.waitScope)->connect().wait(io.waitScope);
  capnp::TwoPartyClient client(*stream);
  Worker::Client worker = client.bootstrap().castAs<Worker>();
  if (const char* token = std::getenv("ROLLCALL_TOKEN")) prove_token(worker, token, io.waitScope);

  const std::array<std::int32_t, 2> numbers{20, 22};
  const auto bytes = kj::arrayPtr(numbers.data(), numbers.size()).asBytes();
  call(worker, "add", "(i32,i32)->i32", bytes, io.waitScope);
  call(worker, "caller_rank", "()->i32", nullptr, io.waitScope);
  call(worker, "add", "(i32,i32)->i32", bytes.slice(0, 5), io.waitScope);

  auto unfinished = worker.putRequest();
  unfinished.setId(7);
  unfinished.setSize(std::uint64_t{200} << 20);
  unfinished.send().wait(io.waitScope);
  call(worker, "behind_an_upload", "()->i32", nullptr, io.waitScope);
  auto cancel = worker.cancelRequest();
  cancel.setId(7);
  cancel.send().wait(io.waitScope);
  call(worker, "after_its_end", "()->i32", nullptr, io.waitScope);
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
