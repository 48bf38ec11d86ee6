#pragma once

#include "store/core/dialer.h"

namespace rollcall::detail {

/// Connects to a rollcall store, or a proxy, and goes through the handshake. Throws as TcpStore's constructor
/// does. `redial` is as in StoreDialer::Options.
DialedStore dial_store(const TcpStoreOptions& options, const std::optional<Address>& redial = {});

}  // namespace rollcall::detail
