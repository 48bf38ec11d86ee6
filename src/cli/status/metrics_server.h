#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/settings.h"

namespace rollcall::detail {

/// Answers HTTP requests for /metrics with what `scrape` returns, one at a time and on this thread, until
/// that is nothing. An Error that it throws goes to the scraper. `address` is HOST:PORT, or a port on
/// loopback. Throws invalid_argument or `unavailable` if it cannot listen there.
void serve_metrics(const Setting& address, const std::function<std::optional<std::string>()>& scrape);

}  // namespace rollcall::detail
