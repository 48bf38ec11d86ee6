#include "rpc/dynamic/function_type.h"

#include <array>
#include <map>

#include "base/fork.h"
#include "base/mutex.h"
#include "base/text.h"
#include "rpc/dynamic/encoding.h"

namespace rollcall::dynamic {
namespace {

// Every FunctionType is one of these.
struct ParsedFunctionType : FunctionType {
  ParsedFunctionType(std::string_view parameter_list, std::string_view result_text) {
    result = Type::parse(result_text);
    for (const std::string_view parameter : split_types(parameter_list))
      parameters.push_back(Type::parse(parameter));
    for (const std::string& header : {std::string(), detail::describe<detail::ConstructorHeader>(),
                                      detail::describe<detail::MethodHeader>()}) {
      const std::string all =
          detail::concat(header, header.empty() || parameter_list.empty() ? "" : ",", parameter_list);
      wire.push_back(
          {{all}, result_text, result.kind == Type::Kind::stream ? detail::expect_stream : nullptr});
    }
    text = wire.front().text;
  }

  std::vector<detail::Signature> wire;  // By CalledAs.
};

// Calls keep references to their signatures, so none is ever removed.
struct KnownFunctionTypes {
  detail::Mutex mutex;
  std::map<std::string, ParsedFunctionType, std::less<>> by_text ROLLCALL_GUARDED_BY(mutex);
};

}  // namespace

const FunctionType& FunctionType::parse(std::string_view text) {
  constexpr std::string_view kArrow = ")->";
  const std::size_t arrow = text.find(kArrow);
  if (!text.starts_with('(') || arrow == std::string_view::npos) {
    throw Error(ErrorCode::invalid_argument,
                detail::concat(detail::quote(text), " is not a signature such as (i32,i32)->i32"));
  }
  KnownFunctionTypes& known = detail::per_process<KnownFunctionTypes>();
  const detail::MutexLock lock(known.mutex);
  return known.by_text
      .try_emplace(std::string(text), text.substr(1, arrow - 1), text.substr(arrow + kArrow.size()))
      .first->second;
}

const detail::Signature& wire_signature(const FunctionType& type, CalledAs role) {
  return static_cast<const ParsedFunctionType&>(type).wire[static_cast<std::size_t>(role)];
}

std::string name_of_member(std::string_view class_name, std::string_view member) {
  return detail::concat("rollcall.object.", class_name, '.', member);
}

}  // namespace rollcall::dynamic
