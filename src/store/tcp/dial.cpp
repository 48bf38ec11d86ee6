#include "store/tcp/dial.h"

#include <array>

#include "base/text.h"
#include "net/handshake.h"

namespace rollcall::detail {

namespace {

void start_store_tls(StoreDialer& dialer, net::Connection& connection, const TcpStoreOptions& options) try {
  dialer.start_tls(connection, options.token);
} catch (const Error& error) {
  if (error.code() != ErrorCode::unauthenticated) throw;
  throw Error(error.code(), concat("cannot use the store at ", options.endpoint, ": ", error.what()));
}

}  // namespace

DialedStore dial_store(const TcpStoreOptions& options, const std::optional<Address>& redial) {
  const Credentials credentials = credentials_of(options);
  const bool is_in_job = options.run_id && !options.is_master;
  StoreDialer dialer(
      {options.endpoint, "rollcall store", options.connect_timeout, options.silence_timeout, options.stop,
       is_in_job ? "; unless the store runs on its own, rank 0 has not started or cannot be reached" : "",
       redial});
  if (options.is_master) {
    // Without a descriptor to accept with, this process's own server would wait for one and never answer.
    // Opening as many as are needed turns that into an error here.
    [[maybe_unused]] const std::array<Doorbell, 3> both_ends_and_an_eventfd;
  }
  return dialer.connect([&](net::Connection& connection) {
    if (options.tls && !connection.is_unix()) start_store_tls(dialer, connection, options);
    Handshake handshake = Handshake::client(credentials, {.job = options.run_id});
    for (dialer.send(connection, handshake.take_output()); handshake.wanted() > 0;
         dialer.send(connection, handshake.take_output())) {
      handshake.feed(dialer.receive(connection, handshake.wanted()));
    }
    if (!handshake.failure()) return;
    const Error& failure = *handshake.failure();
    if (handshake.met_stranger()) throw dialer.wrong_program(failure.what());
    const std::string text =
        concat("cannot use the store at ", options.endpoint, ": ", escape(failure.what()));
    // A proxy answers `unavailable` once it has given its store up, which is as good as the store's refusal.
    if (redial && failure.code() == ErrorCode::unavailable) throw SystemError(text, ECONNREFUSED);
    const bool is_hopeless = options.is_master && failure.code() == ErrorCode::overloaded;
    throw Error(is_hopeless ? ErrorCode::unavailable : failure.code(), text);
  });
}

}  // namespace rollcall::detail
