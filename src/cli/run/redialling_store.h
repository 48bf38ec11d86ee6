#pragma once

#include <rollcall/store.h>

#include <memory>
#include <stop_token>
#include <string>

#include "base/clock.h"

namespace rollcall::detail {

/// A node's store, which survives a broken connection: it connects again and repeats the request. For one
/// thread.
///
/// The first try may have taken effect, with only its reply lost. So add() may count twice, and a repeated
/// compare_set() reports a swap whenever the key holds `desired`.
class RediallingStore final : public Store {
 public:
  /// It redials for up to `timeout`. A store counts as the same one only if it holds `own_value` under
  /// `own_key`, because the next job may have taken the port.
  RediallingStore(std::shared_ptr<Store> store, std::string own_key, std::string own_value, Duration timeout,
                  std::stop_token stop);

 private:
  void do_set(const Keys& keys, const Values& values) override;
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override;
  Keys do_missing(const Keys& keys) override;
  std::int64_t do_add(const std::string& key, std::int64_t delta) override;
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override;
  std::int64_t do_delete(const Keys& keys) override;
  Keys do_list(const std::string& prefix) override;

  template <class Request>
  auto repeat(Request request);
  bool redial(TimePoint deadline);

  const std::shared_ptr<Store> first_;  // Kept, since on node 0 it runs the server.
  std::shared_ptr<Store> current_;
  const std::string own_key_;
  const std::string own_value_;
  const Duration redial_timeout_;
  const std::stop_token stop_;
};

}  // namespace rollcall::detail
