#pragma once

#include <gtest/gtest.h>
#include <rollcall/store.h>

#include <functional>
#include <future>
#include <ostream>

#include "support/process.h"
#include "support/sanitizers.h"

namespace rollcall::test {

/// Makes one more client of the same keys. It owns the servers behind them.
using Connect = std::function<std::shared_ptr<Store>()>;

struct Backend {
  const char* name;

  /// Gives an empty function, having skipped or failed the test, if a program is missing.
  Connect (*start)();

  /// For the test of long lists. A back end that needs a request for every few keys gets fewer.
  int many_keys = kSanitized ? 2000 : 100'000;
};

inline void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }

/// What every Store must do. Instantiate it with Backends, named by testing::PrintToStringParamName().
class StoreConformance : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    connect = GetParam().start();
    if (!connect) return;
    store = connect();
    other = connect();
  }

  const ScopedEnvironment limit{Environment{{"ROLLCALL_STORE_VALUE_LIMIT", kSanitized ? "1MiB" : ""}}};
  Connect connect;
  std::shared_ptr<Store> store;
  std::shared_ptr<Store> other;
};

template <class Action>
auto in_background(Action action) {
  return std::async(std::launch::async, std::move(action));
}

/// Whether the action is still going after a moment, which is long enough for most faults to show.
template <class T>
bool is_blocked(const std::future<T>& action) {
  return action.wait_for(std::chrono::milliseconds(40)) == std::future_status::timeout;
}

}  // namespace rollcall::test
