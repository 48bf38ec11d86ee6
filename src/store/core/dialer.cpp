#include "store/core/dialer.h"

#include <poll.h>

#include <algorithm>

#include "base/text.h"
#include "net/handshake.h"
#include "store/core/rules.h"

namespace rollcall::detail {

StoreDialer::StoreDialer(Options options)
    : options_(std::move(options)),
      deadline_(deadline_after(options_.timeout)),
      retry_(concat("the store at ", options_.endpoint), deadline_, options_.stop, "store") {}

DialedStore StoreDialer::connect(const Greet& greet) {
  const std::stop_callback on_stop(options_.stop, [this] { poll_.interrupt(); });
  for (;;) {
    for (const Address& address : addresses()) {
      if (std::optional<DialedStore> dialed = attempt(address, greet)) return std::move(*dialed);
    }
    if (Clock::now() >= deadline_) {
      throw Error(ErrorCode::timeout,
                  concat("timed out after ", options_.timeout, " trying to reach the store at ",
                         options_.endpoint, ": ", last_failure_));
    }
    retry_.back_off(last_failure_);
    if (options_.stop.stop_requested()) throw store_stopped(options_.endpoint);
  }
}

std::vector<Address> StoreDialer::addresses() {
  if (options_.redial) return {*options_.redial};
  if (options_.endpoint.starts_with(kUnixScheme)) {
    return {unix_address(std::string_view(options_.endpoint).substr(kUnixScheme.size()))};
  }
  const Setting setting{"endpoint", options_.endpoint};
  const Endpoint endpoint = parse_endpoint(setting);
  if (endpoint.port == 0) setting.reject("has port 0, which only the master can use");
  try {
    return resolve(endpoint);
  } catch (const Error& error) {
    last_failure_ = error.what();
    return {};
  }
}

// Gives nothing if another attempt is worth making.
std::optional<DialedStore> StoreDialer::attempt(const Address& address, const Greet& greet) {
  bool connected = false;
  try {
    net::Connection connection(start_connect(address));
    if (!await(connection.fd(), POLLOUT, std::min(step_deadline(), Clock::now() + kLongestStoreConnect))) {
      throw SystemError(concat("cannot connect to ", address.endpoint().to_string()), ETIMEDOUT);
    }
    finish_connect(connection.fd(), address);
    connected = true;
    greet(connection);
    return DialedStore{std::move(connection), address};
  } catch (const SystemError& error) {
    if (options_.redial && (error.number() == ECONNRESET || error.number() == EPIPE)) {
      throw SystemError(concat("the store at ", options_.endpoint, " hung up during the handshake"),
                        ECONNREFUSED);
    }
    if (options_.redial || error.number() == EMFILE || error.number() == ENFILE) throw;
    last_failure_ =
        connected ? concat("it hung up during the handshake, so it is closing or is not a ", options_.kind)
                  : concat(error.what(), options_.hint);
  } catch (const Error& error) {
    if (options_.redial || error.code() != ErrorCode::overloaded) throw;
    last_failure_ = error.what();
  }
  return std::nullopt;
}

TimePoint StoreDialer::step_deadline() const {
  return options_.redial ? deadline_ : std::max(deadline_, Clock::now() + kShortestDialStep);
}

bool StoreDialer::await(int fd, short events, TimePoint until) {
  for (;;) {
    if (options_.stop.stop_requested()) throw store_stopped(options_.endpoint);
    const bool last_look = Clock::now() >= until;
    if (poll_.sleep(fd, events, std::min(until, retry_.next_line()))) return true;
    if (last_look) return false;
    retry_.log_if_due(last_failure_.empty() ? "it does not answer" : last_failure_);
  }
}

void StoreDialer::await_answer(int fd, short events) {
  const TimePoint start = Clock::now();
  const TimePoint silent_at = std::max(deadline_after(options_.silence_timeout),
                                       deadline_after(HandshakeLimits::from_environment().time));
  if (await(fd, events, std::min(silent_at, step_deadline()))) return;
  throw wrong_program(concat("it took the connection and said nothing for ", Clock::now() - start,
                             " (or it is one, and frozen)"),
                      silent_at < deadline_ ? ErrorCode::unavailable : ErrorCode::timeout);
}

void StoreDialer::start_tls(net::Connection& connection, std::string_view token) {
  connection.start_tls(TlsSession::Role::client, token);
  while (const short awaited = connection.negotiate()) await_answer(connection.fd(), awaited);
}

void StoreDialer::send(net::Connection& connection, std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t sent = connection.send(bytes.data(), bytes.size());
    if (sent == 0) await_answer(connection.fd(), POLLOUT);
    bytes.remove_prefix(sent);
  }
}

std::string StoreDialer::receive(net::Connection& connection, std::size_t most) {
  std::string bytes(most, '\0');
  for (;;) {
    if (const std::size_t got = connection.receive(bytes.data(), most)) return bytes.substr(0, got);
    await_answer(connection.fd(), POLLIN);
  }
}

Error StoreDialer::wrong_program(std::string_view evidence, ErrorCode code) const {
  return {code, concat("the program at ", options_.endpoint, " is not a ", options_.kind, ": ", evidence,
                       "; check the address, or choose another port")};
}

}  // namespace rollcall::detail
