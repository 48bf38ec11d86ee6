#pragma once

#include <string>

namespace rollcall::detail {

/// The address by which other hosts most likely reach this one, for when nobody has named it: that of
/// ROLLCALL_INTERFACE, else of the interface with the default route, else of any that is up, else loopback.
/// The host's own name plays no part, as it often resolves to loopback or to nothing.
std::string outward_address();

}  // namespace rollcall::detail
