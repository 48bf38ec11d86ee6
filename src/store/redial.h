#pragma once

#include <rollcall/store.h>

#include <memory>
#include <stop_token>

#include "base/system.h"
#include "store/core/rules.h"  // For was_silent(), which says whether redialling is worth it.

namespace rollcall::detail {

/// Makes one attempt, of at most `timeout` with the handshake, to get a working client of the same store.
///
/// - A TcpStore or C10dStore gives a new client of the address that it had reached, so no name is looked up.
///   The client has the same options, except that its stop token is `stop`, and it hosts no server.
/// - A PrefixStore gives a PrefixStore around its redialled inner store.
/// - Any other store gives itself.
///
/// Keep `broken` alive: it may host the server or the proxy. Throws a SystemError with ECONNREFUSED if the
/// port refuses, the connection ends during the handshake, or a proxy has given its store up. Any other
/// Error, such as `overloaded` from a proxy that is itself redialling, says nothing about the store.
std::shared_ptr<Store> redial_store(const std::shared_ptr<Store>& broken, Duration timeout,
                                    const std::stop_token& stop);

}  // namespace rollcall::detail
