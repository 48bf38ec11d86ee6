#pragma once

#include <string>

namespace rollcall::detail {

/// The address by which other hosts most likely reach this one. It is used when no setting names one. The
/// choices, in order: ROLLCALL_INTERFACE, the interface with the default route, any that is up, loopback.
/// The host's own name is not used, since it often resolves to loopback or to nothing.
std::string outward_address();

}  // namespace rollcall::detail
