#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/mutex.h"
#include "base/system.h"
#include "net/framing.h"

struct ssl_st;

namespace rollcall::detail {

/// The first byte that a TLS client sends. None of the protocols in the clear opens with it.
inline constexpr char kTlsOpening = 0x16;

/// The error for a connection of which only one end has TLS on.
Error tls_mismatch(bool client_has_it);

/// One end of a TLS 1.3 connection whose pre-shared key is derived from the token. It does no I/O: its owner
/// puts what arrives into input(), and sends output().
///
/// One thread negotiates. Afterwards one thread at a time may use input() and decrypt(), while another uses
/// encrypt() and output().
class TlsSession {
 public:
  enum class Role { client, server };

  TlsSession(Role role, std::string_view token);
  TlsSession(const TlsSession&) = delete;
  ~TlsSession();

  FrameBuffer& input() { return input_; }
  std::string_view output() const { return std::string_view(output_).substr(output_sent_); }
  void drop_output(std::size_t count);

  /// Takes the handshake as far as the input allows, and returns whether it is complete. Throws
  /// `unauthenticated` if the other side has another token or no TLS, and `unavailable` if it is some other
  /// program. The output then tells the other side why.
  bool negotiate();

  /// Returns how many bytes it has stored, which are taken unless it `peeks`. Only whole records that have
  /// passed their check count. After the last good one it throws SystemError.
  std::size_t decrypt(void* data, std::size_t size, bool peeks);

  /// Whether decrypt() may have something to give or to throw without further input.
  bool holds_input() const { return holds_input_ || !input_.unread().empty(); }

  /// Adds some of the bytes after the first `skipped` to the output, and returns how many.
  std::size_t encrypt(std::span<const iovec> parts, std::size_t skipped);

 private:
  struct Callbacks;

  [[noreturn]] void throw_handshake_failure() const;
  void write(std::string_view bytes) ROLLCALL_REQUIRES(mutex_);

  const Role role_;
  const std::string key_;

  // The receiving thread's.
  FrameBuffer input_{std::size_t{64} << 10};
  bool holds_input_ = false;
  bool has_run_dry_ = false;  // OpenSSL has asked for more input than there was.
  std::optional<char> first_byte_;
  std::optional<SystemError> failure_;

  // The sending thread's.
  std::string output_;
  std::size_t output_sent_ = 0;
  std::string gathered_;
  std::uint64_t records_under_key_ = 0;

  Mutex mutex_;  // Held around each call of OpenSSL, and so in its callbacks.
  ssl_st* ssl_ = nullptr;
  bool is_decrypting_ = false;
};

}  // namespace rollcall::detail
