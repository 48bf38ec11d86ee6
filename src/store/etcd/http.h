#pragma once

#include <rollcall/store.h>

#include <memory>
#include <string>

#include "base/clock.h"

namespace rollcall::detail {

/// Makes one POST at a time, through libcurl, and keeps its connection for the next. For one thread at a
/// time.
class HttpClient {
 public:
  /// Takes the TLS files from the options. Throws `unavailable` if libcurl is not installed.
  explicit HttpClient(const EtcdStoreOptions& options);
  ~HttpClient();

  /// Abandons the POST before, if it has not ended. `token` is etcd's, and may be empty.
  void post(const std::string& url, std::string body, const std::string& token = {});

  /// Sleeps until more of the reply has come, it has ended, wake() is called or the deadline passes.
  /// Throws for a problem with TLS, which trying again would not mend.
  void advance(TimePoint deadline);

  /// From any thread.
  void wake();

  /// What has come of the reply's body. The caller may take bytes out.
  std::string& received();

  bool has_ended() const;

  /// How many bytes of the request the server's host has acknowledged, plus those of the reply that have
  /// come.
  std::int64_t progress() const;

  /// Once it has failed: whether the server took the connection and gave no HTTP reply.
  bool was_hung_up_on() const;

  /// Once it has ended: why it failed, or "" if the reply is whole.
  const std::string& problem() const;

  /// Whether it opened a connection for this POST, as it also does to send one again that got no reply on an
  /// old one.
  bool has_connected() const;

  int status() const;
  std::string local_ip() const;

 private:
  struct Handles;
  const std::unique_ptr<Handles> handles_;
};

}  // namespace rollcall::detail
