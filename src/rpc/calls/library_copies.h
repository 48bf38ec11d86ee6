#pragma once

#include <string>

namespace rollcall::detail {

/// A program and a plugin that both link the static library have a runtime each, and neither sees the other's
/// job or functions. If this process is like that, gives a clause to end an error message with, which names
/// the files and says how to link them. Otherwise "".
std::string advice_on_copies();

}  // namespace rollcall::detail
