#pragma once

#include <memory>

#include "rendezvous/hosting.h"
#include "rendezvous/url.h"

namespace rollcall::detail {

/// Checks a URL whose common parameters have been taken, and returns the way to open it. Never blocks.
/// Throws invalid_argument.
Opener opener_for(const Url& url, const Participant& self);

/// A meeting in a store that the application opened.
OpenedStore opened_by_application(std::shared_ptr<Store> store);

}  // namespace rollcall::detail
