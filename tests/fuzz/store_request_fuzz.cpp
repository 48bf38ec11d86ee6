// Whatever clients send, in either protocol and through a proxy too, the server keeps going, its own replies
// parse, and no wait outlives its client.

#include <array>

#include "fuzz.h"
#include "store/proxy/merging_service.h"
#include "store/tcp/table_service.h"

using namespace rollcall;
using namespace rollcall::detail;

namespace {

constexpr StoreLimits kFuzzLimits{.key_bytes = 8, .value_bytes = 2000};

struct FuzzClient : SessionOutput {
  OutputQueue& output() override { return replies; }

  void feed(std::string_view input) {
    try {
      while (session && !input.empty()) session->consume(input);
    } catch (const Error&) {
      session = nullptr;
    }
  }

  std::vector<StoreReply> take_replies() {
    std::vector<StoreReply> parsed;
    const std::string bytes = replies.take_all();
    for (std::string_view input = bytes; !input.empty();)
      parsed.push_back(StoreReplyReader().read(input).value());
    return parsed;
  }

  OutputQueue replies;
  std::unique_ptr<StoreSession> session;
};

struct FuzzProxy final : MergingService {
  FuzzProxy() : MergingService(kFuzzLimits) {}
  OutputQueue& upstream() override { return requests; }
  void release_soon() override {}
  void release_arrivals_later() override {}
  void sessions_changed(std::size_t) override {}
  std::string local_ip() const override { return {}; }

  void exchange(FuzzClient& link) {
    release();
    link.feed(requests.take_all());
    for (const StoreReply& reply : link.take_replies()) receive(reply);
  }

  OutputQueue requests;
};

// A well-formed request from a few bytes, since a fuzzer would seldom hit on a series of them.
std::string request_from(std::string_view seed) {
  if (seed.size() < 3) return {};
  const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(seed[index]); };
  const std::size_t key_count = byte(2) % 4;
  Keys keys;
  Values values;
  for (std::size_t i = 3; i < seed.size(); ++i) {
    const std::size_t length = byte(i) < 200 ? byte(i) % 3 : 9 * byte(i);
    (keys.size() < key_count ? keys : values).emplace_back(length, static_cast<char>('0' + byte(i) % 2));
  }
  OutputQueue out;
  write_request(out, byte(0) % 4, {static_cast<StoreOperation>(byte(1) % 16), keys, values, byte(2) / 4});
  return out.take_all();
}

}  // namespace

// The input is a series of steps: a byte that picks a client and a manner, a length, and that many bytes.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  TableService store(kFuzzLimits);
  FuzzProxy proxy;
  FuzzClient link;
  link.session = store.open(link);
  std::array<FuzzClient, 6> clients;  // Two of PyTorch's, one direct, and three of the proxy.
  for (std::string_view script = test::as_text(data, size); script.size() >= 2;) {
    const auto choice = static_cast<unsigned char>(script[0]);
    const std::string_view bytes = script.substr(2, static_cast<unsigned char>(script[1]));
    script.remove_prefix(2 + bytes.size());
    const std::size_t index = choice % 8;
    if (index >= clients.size()) {
      proxy.exchange(link);
      continue;
    }
    FuzzClient& client = clients[index];
    if (!client.session)
      client.session = index < 2   ? store.open_c10d(client)
                       : index < 3 ? store.open(client)
                                   : proxy.open(client);
    client.feed(index >= 2 && choice < 128 ? request_from(bytes) : std::string(bytes));
    index < 2 ? void(client.replies.take_all()) : void(client.take_replies());
  }
  for (FuzzClient& client : clients) client.session = nullptr;
  proxy.exchange(link);
  proxy.exchange(link);  // For sets that the store refused together.
  FUZZ_CHECK(link.session != nullptr && !proxy.has_unanswered());
  FUZZ_CHECK(store.stats.pending_waits == 0);
  return 0;
}
