#include "store/redial.h"

#include "store/core/redialer.h"

namespace rollcall::detail {

std::shared_ptr<Store> redial_store(const std::shared_ptr<Store>& broken, Duration timeout,
                                    const std::stop_token& stop) {
  std::shared_ptr<Store> store = broken;
  if (const auto* tcp = dynamic_cast<const TcpStore*>(broken.get())) {
    store = StoreRedialer::redial(*tcp, timeout, stop);
  } else if (const auto* c10d = dynamic_cast<const C10dStore*>(broken.get())) {
    store = StoreRedialer::redial(*c10d, timeout, stop);
  } else if (const auto* prefixed = dynamic_cast<const PrefixStore*>(broken.get())) {
    store = std::make_shared<PrefixStore>(StoreRedialer::prefix_of(*prefixed),
                                          redial_store(prefixed->underlying_store(), timeout, stop));
  }
  if (store != broken) store->set_timeout(broken->timeout());
  return store;
}

}  // namespace rollcall::detail
