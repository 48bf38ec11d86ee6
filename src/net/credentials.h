#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rollcall::detail {

/// What both ends of a connection must share.
struct Credentials {
  std::string token{};

  /// Whether TCP connections are encrypted, with a key that is derived from the token.
  bool tls = false;

  /// Takes whichever is not given from ROLLCALL_TOKEN and ROLLCALL_TLS. Throws invalid_argument.
  static Credentials or_variables(std::string token = {}, std::optional<bool> tls = {});

  /// Throws invalid_argument if TLS is on without a token.
  const Credentials& checked() const;
};

/// HMAC-SHA256, keyed with the token, of the role (such as "client") followed by the transcript.
std::string token_proof(std::string_view token, std::string_view role, std::string_view transcript);

/// Compares in constant time.
bool proofs_match(std::string_view expected, std::string_view given);

}  // namespace rollcall::detail
