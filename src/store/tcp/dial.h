#pragma once

#include "net/credentials.h"
#include "store/core/dialer.h"

namespace rollcall::detail {

/// Throws invalid_argument for TLS without a token.
inline Credentials credentials_of(const TcpStoreOptions& options) {
  return Credentials{options.token, options.tls}.checked();
}

/// Connects to a rollcall store, or a proxy, and goes through the handshake. Throws as TcpStore's constructor
/// does. `redial` is as in StoreDialer::Options.
DialedStore dial_store(const TcpStoreOptions& options, const std::optional<Address>& redial = {});

}  // namespace rollcall::detail
