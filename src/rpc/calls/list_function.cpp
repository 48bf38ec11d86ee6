#include "rpc/calls/list_function.h"

#include <map>

#include "rpc/calls/internal_calls.h"

namespace rollcall::detail {
namespace {

// The first parameter of a constructor or a method is the library's header, an array<u64,N>.
std::string without_header(std::string signature) {
  const std::size_t end = signature.find('>') + 1;
  return signature.erase(1, signature[end] == ',' ? end : end - 1);
}

NamesAndSignatures list_own_functions(const std::string& wanted) {
  std::map<std::string, std::shared_ptr<Handler>> handlers =
      IncomingCall::current()->session().dispatcher().handlers().served();
  for (const Registration* const registered : list_registrations()) {
    if (!registered->is_credit_free) handlers.emplace(registered->text, registered->handler);
  }
  NamesAndSignatures list;
  for (const auto& [name, handler] : handlers) {
    if (!wanted.empty() && name != wanted) continue;
    for (const Signature* const signature : {&handler->signature(), handler->second_signature()}) {
      if (signature != nullptr)
        list.emplace_back(
            name, name.starts_with("rollcall.object.") ? without_header(signature->text) : signature->text);
    }
  }
  return list;
}
ROLLCALL_REGISTER_AS(kListFunction.name(), list_own_functions);

}  // namespace
}  // namespace rollcall::detail
