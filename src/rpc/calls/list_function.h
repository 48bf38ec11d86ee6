#pragma once

#include <rollcall/function.h>

#include <string>
#include <utility>
#include <vector>

namespace rollcall::detail {

using NamesAndSignatures = std::vector<std::pair<std::string, std::string>>;

/// Every worker answers this, for any client: its functions of that name, or all for an empty name.
inline constexpr Function<NamesAndSignatures(std::string name)> kListFunction{"rollcall.functions"};

}  // namespace rollcall::detail
