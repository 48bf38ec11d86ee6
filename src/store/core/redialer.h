#pragma once

#include <rollcall/store.h>

#include <memory>

namespace rollcall::detail {

/// The part of redial_store() that needs a store's private members. Each function is defined with its store.
struct StoreRedialer {
  static std::shared_ptr<Store> redial(const TcpStore& broken, Duration timeout, const std::stop_token& stop);
  static std::shared_ptr<Store> redial(const C10dStore& broken, Duration timeout,
                                       const std::stop_token& stop);

  /// The prefix as it was given to the constructor.
  static std::string prefix_of(const PrefixStore& store) {
    return store.prefix_.substr(0, store.prefix_.size() - 1);
  }
};

}  // namespace rollcall::detail
