#pragma once

#include <rollcall/duration.h>
#include <rollcall/error.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "net/credentials.h"

namespace rollcall::detail {

/// Starts every handshake message. Neither Cap'n Proto RPC nor PyTorch's store protocol opens with its first
/// byte, so a server can tell the three apart by that alone.
inline constexpr std::string_view kHandshakeMagic = "ROLLCALL";
inline constexpr std::size_t kNonceSize = 16;

/// What a connection may use up before it has completed its handshake.
struct HandshakeLimits {
  std::size_t bytes = 4096;
  Duration time{10};

  /// The defaults, or ROLLCALL_HANDSHAKE_BYTES and ROLLCALL_HANDSHAKE_TIMEOUT.
  static HandshakeLimits from_environment();
};

enum class Purpose { store, control, lane };

/// What a client says of itself.
struct Greeting {
  Purpose purpose = Purpose::store;
  std::optional<std::string> job{};
  int rank = -1;
  int incarnation = 0;
};

/// One side of the handshake. It does no I/O: send take_output(), then feed() it up to wanted() bytes, and
/// repeat until it wants none. Then look at failure(). It never asks for a byte beyond the handshake.
class Handshake {
 public:
  /// Runs once the client has proved the token. Throws an Error to turn it away with that error.
  using Admit = std::function<void(const Greeting&)>;

  static Handshake client(Credentials credentials, const Greeting& greeting);
  static Handshake server(Credentials credentials, Admit admit,
                          std::size_t byte_limit = HandshakeLimits().bytes);

  /// The message with which a server turns a client away, whatever that has sent.
  static std::string refusal(const Error& error);

  std::size_t wanted() const;
  void feed(std::string_view bytes);
  std::string take_output();

  /// `unauthenticated` if the credentials differ, join_conflict if the versions do, the server's refusal, or
  /// `unavailable` if the other side does not speak the protocol.
  const std::optional<Error>& failure() const { return failure_; }

  /// Whether the failure is that the other side is some other program.
  bool met_stranger() const { return met_stranger_; }

  const Greeting& greeting() const { return greeting_; }

 private:
  enum class Awaiting { greeting, challenge, client_proof, server_proof, nothing };
  struct Step;

  Handshake(Credentials credentials, Awaiting awaiting, std::size_t byte_limit);
  std::optional<std::size_t> message_size() const;
  void receive(const Step& step);
  void check_first_step(const Step& step) const;
  void check_proof(const Step& step, std::string_view role) const;
  void send(const Step& step);

  Credentials credentials_;
  Awaiting awaiting_;
  std::size_t bytes_left_;
  Admit admit_;  // Set on the server only.
  Greeting greeting_;
  std::string input_;
  std::string output_;
  std::string transcript_;  // The first two messages, which hold both nonces.
  std::optional<Error> failure_;
  bool met_stranger_ = false;
};

}  // namespace rollcall::detail
