#pragma once

#include <rollcall/dynamic.h>

namespace rollcall::dynamic {

/// What a function is called as. A constructor and a method have a header before their arguments.
enum class CalledAs { function, constructor, method };

/// The signature that goes over the wire. It lives as long as the process.
const detail::Signature& wire_signature(const FunctionType& type, CalledAs role);

/// "rollcall.object.CLASS.MEMBER".
std::string name_of_member(std::string_view class_name, std::string_view member);

}  // namespace rollcall::dynamic
