#include "store/redial.h"

#include "base/text.h"
#include "servers.h"
#include "store/proxy/proxy.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;
using detail::redial_store;

// The errno with which a redial fails: 0 if it works, and -1 for an Error that has none.
int redial_errno(const std::shared_ptr<Store>& store, Duration timeout = kPatience) {
  try {
    redial_store(store, timeout, {});
    return 0;
  } catch (const detail::SystemError& error) {
    return error.number();
  } catch (const Error&) {
    return -1;
  }
}

bool fails_by_silence(Store& store) {
  try {
    store.get("never", forever);
  } catch (const Error& error) {
    return detail::was_silent(error);
  }
  return false;
}

std::vector<std::shared_ptr<Store>> clients_of(const std::string& endpoint, Duration silence) {
  return {std::make_shared<TcpStore>(TcpStoreOptions{.endpoint = endpoint, .silence_timeout = silence}),
          std::make_shared<C10dStore>(C10dStoreOptions{.endpoint = endpoint, .silence_timeout = silence})};
}

TEST(RedialStore, GivesANewClientOfTheSameKeys) {
  const auto master = host_store();
  master->set("job/k", "v");
  std::vector<std::shared_ptr<Store>> stores = clients_of(master->endpoint(), forever);
  stores.push_back(master);
  for (const auto& store : stores) {
    std::stop_source stop;
    const auto again = redial_store(std::make_shared<PrefixStore>("job", store), kPatience, stop.get_token());
    EXPECT_EQ(again->get("k"), "v");
    stop.request_stop();
    EXPECT_ERROR(again->get("k"), cancelled);
    EXPECT_EQ(store->get("job/k"), "v");
  }
  const std::shared_ptr<Store> memory = std::make_shared<MemoryStore>();
  EXPECT_EQ(redial_store(memory, kPatience, {}), memory);
}

TEST(RedialStore, TellsADeadServerFromAFrozenOne) {
  ServerProcess server;
  const auto watchful = clients_of(server.endpoint, 200ms);
  const auto trusting = clients_of(server.endpoint, forever);
  freeze(server);
  for (const auto& store : watchful) {
    EXPECT_TRUE(fails_by_silence(*store));
    EXPECT_TRUE(fails_by_silence(*store));
    EXPECT_EQ(redial_errno(store, 50ms), -1);
  }
  server.signal(SIGKILL);
  server.wait();
  for (const auto& store : trusting) {
    EXPECT_FALSE(fails_by_silence(*store));
    EXPECT_EQ(redial_errno(store), ECONNREFUSED);
  }
}

TEST(RedialStore, AProxyPassesOnWhatBecameOfItsStore) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    ServerProcess server;
    const std::string name = detail::to_hex(detail::random_bytes(8));
    const detail::StoreProxy proxy(name, {.endpoint = server.endpoint, .silence_timeout = 900ms});
    const auto client = std::make_shared<TcpStore>(TcpStoreOptions{.endpoint = "unix:" + name});
    EXPECT_EQ(redial_errno(client), 0);
    server.signal(signal);
    EXPECT_EQ(fails_by_silence(*client), signal == SIGSTOP);
    EXPECT_TRUE(eventually([&] { return redial_errno(client) == ECONNREFUSED; }));
  }
}

}  // namespace
}  // namespace rollcall::test
