#include "store/dial.h"

#include <poll.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "net/handshake.h"
#include "store/rules.h"

namespace rollcall::detail {
namespace {

// Even with no time left, a server that is there gets this long for each step.
constexpr std::chrono::milliseconds kShortestDialStep{500};

}  // namespace

StoreDialer::StoreDialer(Options options)
    : options_(std::move(options)),
      deadline_(deadline_after(options_.timeout)),
      wait_({"store", concat("for the store at ", options_.endpoint)}) {}

Fd StoreDialer::connect(const Greet& greet) {
  constexpr std::chrono::milliseconds kLongestPause{250};
  const std::stop_callback on_stop(options_.stop, [this] { alarm_.ring(); });
  for (;;) {
    for (const Address& address : addresses()) {
      if (Fd fd = attempt(address, greet)) return fd;
    }
    const TimePoint now = Clock::now();
    if (now >= deadline_) {
      throw Error(ErrorCode::timeout,
                  concat("timed out after ", options_.timeout, " trying to reach the store at ",
                         options_.endpoint, ": ", obstacle_));
    }
    // A server that is a little late is found soon after it starts, and one that is very late is not
    // pestered.
    const auto pause =
        std::clamp<Clock::duration>((now - start_) / 4, std::chrono::milliseconds(1), kLongestPause);
    await(-1, 0, std::min(deadline_, now + pause));
  }
}

std::vector<Address> StoreDialer::addresses() {
  if (options_.endpoint.starts_with(kUnixScheme)) {
    return {unix_address(std::string_view(options_.endpoint).substr(kUnixScheme.size()))};
  }
  const Setting setting{"endpoint", options_.endpoint};
  const Endpoint endpoint = parse_endpoint(setting);
  if (endpoint.port == 0) setting.reject("has port 0, which only the master can use");
  try {
    return resolve(endpoint);
  } catch (const Error& error) {
    obstacle_ = error.what();
    return {};
  }
}

Fd StoreDialer::attempt(const Address& address, const Greet& greet) {
  constexpr std::chrono::seconds kLongestConnect{5};  // Then another of the host's addresses gets its turn.
  bool connected = false;
  try {
    Fd fd = start_connect(address);
    const TimePoint now = Clock::now();
    if (!await(fd.get(), POLLOUT, std::clamp(deadline_, now + kShortestDialStep, now + kLongestConnect))) {
      throw SystemError(concat("cannot connect to ", address.endpoint().to_string()), ETIMEDOUT);
    }
    finish_connect(fd.get(), address);
    connected = true;
    greet(fd.get());
    return fd;
  } catch (const SystemError& error) {
    if (error.number() == EMFILE || error.number() == ENFILE) throw;
    obstacle_ = connected
                    ? concat("it hung up during the handshake, so it is closing or is not a ", options_.kind)
                    : concat(error.what(), options_.hint);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::overloaded) throw;
    obstacle_ = error.what();
  }
  return {};
}

bool StoreDialer::await(int fd, short events, TimePoint until) {
  for (;;) {
    if (options_.stop.stop_requested()) throw store_stopped(options_.endpoint);
    const bool last_look = Clock::now() >= until;
    if (alarm_.sleep(fd, events, std::min(until, wait_.next_line()))) return true;
    if (last_look) return false;
    wait_.log_if_due([this] {
      return concat("for the store at ", options_.endpoint, ": ",
                    obstacle_.empty() ? "it does not answer" : obstacle_);
    });
  }
}

void StoreDialer::await_answer(int fd, short events) {
  const TimePoint start = Clock::now();
  const TimePoint patience = std::max(deadline_after(options_.silence_timeout),
                                      deadline_after(HandshakeLimits::from_environment().time));
  if (await(fd, events, std::min(patience, std::max(deadline_, start + kShortestDialStep)))) return;
  throw stranger(concat("it took the connection and said nothing for ", Clock::now() - start,
                        " (or it is one, and frozen)"),
                 patience < deadline_ ? ErrorCode::unavailable : ErrorCode::timeout);
}

void StoreDialer::send(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t sent = send_some(fd, bytes.data(), bytes.size());
    if (sent == 0) await_answer(fd, POLLOUT);
    bytes.remove_prefix(sent);
  }
}

std::string StoreDialer::receive(int fd, std::size_t most) {
  std::string bytes(most, '\0');
  for (;;) {
    if (const std::size_t got = receive_some(fd, bytes.data(), most)) return bytes.substr(0, got);
    await_answer(fd, POLLIN);
  }
}

Error StoreDialer::stranger(std::string_view evidence, ErrorCode code) const {
  return {code, concat("the program at ", options_.endpoint, " is not a ", options_.kind, ": ", evidence,
                       "; check the address, or choose another port")};
}

Fd dial_store(const TcpStoreOptions& options) {
  const bool is_in_job = options.run_id && !options.is_master;
  StoreDialer dialer(
      {options.endpoint, "rollcall store", options.connect_timeout, options.silence_timeout, options.stop,
       is_in_job ? "; unless the store runs on its own, rank 0 has not started or cannot be reached" : ""});
  if (options.is_master) {
    // Its server would wait in vain for a descriptor to accept with, so a shortage has to show here.
    [[maybe_unused]] const std::array<Doorbell, 3> both_ends_and_an_alarm;
  }
  return dialer.connect([&](int fd) {
    Handshake handshake = Handshake::client(options.token, {.job = options.run_id});
    for (dialer.send(fd, handshake.take_output()); handshake.wanted() > 0;
         dialer.send(fd, handshake.take_output())) {
      handshake.feed(dialer.receive(fd, handshake.wanted()));
    }
    if (!handshake.failure()) return;
    const Error& failure = *handshake.failure();
    if (handshake.met_stranger()) throw dialer.stranger(failure.what());
    const bool is_hopeless = options.is_master && failure.code() == ErrorCode::overloaded;
    throw Error(is_hopeless ? ErrorCode::unavailable : failure.code(),
                concat("cannot use the store at ", options.endpoint, ": ", escape(failure.what())));
  });
}

}  // namespace rollcall::detail
