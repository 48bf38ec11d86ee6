#pragma once

#include <rollcall/value.h>

#include <string>

// How `rollcall call` spells values as JSON. docs/command.md has the rules.
namespace rollcall::detail {

/// Throws invalid_argument, with a text that starts with `subject`.
dynamic::Value parse_json_value(const std::string& text, const std::string& subject);

std::string format_json_value(const dynamic::Value& value);

}  // namespace rollcall::detail
