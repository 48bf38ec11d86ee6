#pragma once

#include <memory>

#include "rendezvous/hosting.h"
#include "rendezvous/url.h"

namespace rollcall::detail {

/// Checks a URL and returns the function that opens its store. The parameters that all schemes share, such as
/// `rank`, must have been taken out of it. Never blocks. Throws invalid_argument.
Opener opener_for(const Url& url, const Participant& self);

/// Wraps a store that the application has opened itself.
OpenedStore opened_by_application(std::shared_ptr<Store> store);

}  // namespace rollcall::detail
