#pragma once

#include <rollcall/store.h>

#include <functional>

#include "store/c10d/protocol.h"
#include "store/core/dialer.h"
#include "store/core/interruptible_poll.h"
#include "store/core/silence_meter.h"

namespace rollcall::detail {

/// One connection to a server of PyTorch's protocol, for one thread at a time. Requests are gathered, and go
/// out in one write when a reply is next read. Reading throws `unavailable` if the server is gone or silent.
class C10dConnection {
 public:
  /// Blocks until it is connected. `redial` is as in StoreDialer::Options.
  explicit C10dConnection(const C10dStoreOptions& options, const std::optional<Address>& redial = {});

  const Address& address() const { return server_.address; }
  std::string local_ip() const;

  void request(C10dOperation operation, std::span<const std::string> keys = {},
               std::span<const std::string> values = {}, std::int64_t number = 0) {
    write_c10d_request(output_, operation, keys, values, number);
  }

  bool read_ready();
  std::int64_t read_number();
  std::string read_string();

  /// Returns once the requests so far, which have no replies, have been carried out.
  void confirm();

  enum class Waited { ready, expired, abandoned };

  /// Waits for keys. `abandoned`, after a stop request or with a server that is slow to answer at the
  /// deadline, leaves the connection of no use.
  Waited wait(std::span<const std::string> keys, TimePoint deadline, const std::stop_token& stop);

  /// Whether every request has been answered and every reply read, so that another call can use it.
  bool is_idle() const { return !waiting_ && output_.empty() && read_ == input_.size(); }

 private:
  std::optional<char> read_wait_reply(TimePoint deadline, const std::stop_token& stop);
  std::string_view take(std::size_t count);
  void pump(TimePoint deadline);
  bool transfer();

  const std::string endpoint_;
  const std::stop_token stop_;
  DialedStore server_;
  InterruptiblePoll poll_;
  SilenceMeter silence_;
  std::string output_;
  std::size_t sent_ = 0;
  std::string input_;
  std::size_t read_ = 0;
  bool waiting_ = false;
  int pings_out_ = 0;
  const std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace rollcall::detail
