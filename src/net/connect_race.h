#pragma once

#include <functional>

#include "net/async_socket.h"

namespace rollcall::detail {

using DialledSocket = kj::Promise<kj::Own<AsyncSocket>>;

/// Returns the first of `count` attempts to succeed, and drops the others. Each starts once the one before it
/// has failed or has had a head start, as in RFC 8305.
///
/// The first attempt is the likeliest to lead to the right host. So if none succeeds, the failure has the
/// first's code and errno, and the texts of all. For the loop's thread.
DialledSocket first_to_connect(Loop& loop, std::size_t count,
                               std::function<DialledSocket(std::size_t)> attempt);

}  // namespace rollcall::detail
