#include "store/c10d/connection.h"

#include <poll.h>

#include <array>

#include "base/text.h"

namespace rollcall::detail {
namespace {

// Its echo starts with a byte that no wait's reply has, so the two can be told apart.
constexpr std::int64_t kC10dPingNonce = 0x6c6c6f72;
constexpr std::string_view kC10dEcho = "roll";

DialedStore dial_c10d(const C10dStoreOptions& options, const std::optional<Address>& redial) {
  StoreDialer dialer({options.endpoint, "PyTorch store (2.5 or later, or rollcall's without a token)",
                      options.connect_timeout, options.silence_timeout, options.stop, "", redial});
  return dialer.connect([&](net::Connection& connection) {
    std::string opening(kC10dOpening);
    write_c10d_request(opening, C10dOperation::ping, {}, {}, kC10dPingNonce);
    dialer.send(connection, opening);
    for (std::string echo; echo != kC10dEcho;) {
      echo += dialer.receive(connection, kC10dEcho.size() - echo.size());
      if (!kC10dEcho.starts_with(echo)) throw dialer.wrong_program(concat("it sent ", quote(echo)));
    }
  });
}

}  // namespace

C10dConnection::C10dConnection(const C10dStoreOptions& options, const std::optional<Address>& redial)
    : endpoint_(options.endpoint),
      stop_(options.stop),
      server_(dial_c10d(options, redial)),
      silence_(options.silence_timeout),
      on_stop_(stop_, [this] { poll_.interrupt(); }) {
  server_.connection.set_timeouts(store_client_timeouts(options.silence_timeout));
}

std::string C10dConnection::local_ip() const {
  return local_address(server_.connection.fd()).endpoint().host;
}

bool C10dConnection::read_ready() { return take(1) == kC10dReady; }

std::int64_t C10dConnection::read_number() {
  std::int64_t number = 0;
  take(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

std::string C10dConnection::read_string() { return std::string(take(read_number())); }

void C10dConnection::confirm() {
  request(C10dOperation::ping, {}, {}, kC10dPingNonce);
  if (take(kC10dEcho.size()) != kC10dEcho)
    throw store_lost(endpoint_, "it sent a reply that fits no request");
}

C10dConnection::Waited C10dConnection::wait(std::span<const std::string> keys, TimePoint deadline,
                                            const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] { poll_.interrupt(); });
  waiting_ = true;
  request(C10dOperation::wait, keys);
  std::optional<char> reply = read_wait_reply(deadline, stop);
  bool ready = reply == kC10dReady.front();
  if (!reply && !stop.stop_requested()) {
    // The cancellation is always answered, after the wait itself if that ended first.
    request(C10dOperation::cancel_wait);
    const TimePoint grace_end = Clock::now() + kStoreGracePeriod;
    while ((reply = read_wait_reply(grace_end, stop)) == kC10dReady.front()) ready = true;
  }
  if (!reply) return Waited::abandoned;
  for (; pings_out_ > 0; --pings_out_) take(kC10dEcho.size());
  waiting_ = false;
  return ready ? Waited::ready : Waited::expired;
}

std::optional<char> C10dConnection::read_wait_reply(TimePoint deadline, const std::stop_token& stop) {
  for (;;) {
    if (read_ < input_.size()) {
      if (input_[read_] != kC10dEcho.front()) return take(1).front();
      take(kC10dEcho.size());
      --pings_out_;
    } else if (stop.stop_requested() || Clock::now() >= deadline) {
      return std::nullopt;
    } else {
      if (silence_.take_ping()) {
        request(C10dOperation::ping, {}, {}, kC10dPingNonce);
        ++pings_out_;
      }
      pump(deadline);
    }
  }
}

// The next bytes of the replies, valid until the next call.
std::string_view C10dConnection::take(std::size_t count) {
  while (input_.size() - read_ < count) pump(kNever);
  read_ += count;
  return std::string_view(input_).substr(read_ - count, count);
}

void C10dConnection::pump(TimePoint deadline) {
  if (stop_.stop_requested()) throw store_stopped(endpoint_);
  input_.erase(0, std::exchange(read_, 0));
  if (!output_.empty() && transfer()) return;
  deadline = std::min(deadline, server_.connection.watchdog()->check_if_due());
  const bool ready = poll_.sleep(server_.connection.fd(), output_.empty() ? POLLIN : POLLIN | POLLOUT,
                                 silence_.start_sleep(deadline));
  silence_.end_sleep();
  if (ready) {
    transfer();
    silence_.heard();
  }
  if (silence_.has_expired()) throw store_silent(endpoint_, silence_.limit());
}

// Sends and receives what it can without blocking. Whether anything arrived.
bool C10dConnection::transfer() {
  try {
    if (!output_.empty()) sent_ += server_.connection.send(output_.data() + sent_, output_.size() - sent_);
    if (sent_ == output_.size()) output_.erase(0, std::exchange(sent_, 0));
    std::array<char, 32 << 10> buffer;
    const std::size_t got = server_.connection.receive(buffer.data(), buffer.size());
    input_.append(buffer.data(), got);
    if (got > 0) silence_.heard();
    return got > 0;
  } catch (const SystemError& error) {
    throw store_lost(endpoint_, error.what());
  }
}

}  // namespace rollcall::detail
