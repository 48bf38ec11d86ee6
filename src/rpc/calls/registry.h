#pragma once

#include <rollcall/function.h>

#include <cstdint>
#include <memory>
#include <string>

// The process-wide table that ROLLCALL_REGISTER fills. Entries are never removed, and reading takes no lock.
namespace rollcall::detail {

struct Registration {
  std::string text;
  FunctionName name{text};
  FunctionAddress address;
  std::shared_ptr<Handler> handler;
};

/// Null if no function has a name with this hash.
const Registration* find_registration(std::uint64_t name_hash);

/// Throws invalid_argument if two functions were registered under one name. That cannot be said at the time,
/// which is before main().
void check_registrations();

}  // namespace rollcall::detail
