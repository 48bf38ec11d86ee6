#pragma once

#include <rollcall/detail/handler.h>

#include <memory>
#include <string_view>

/// Lets every worker in this process run a free function for others, under its name as written here. Write it
/// at namespace scope. Two functions under one name make joining throw invalid_argument.
#define ROLLCALL_REGISTER(...) ROLLCALL_REGISTER_AS(#__VA_ARGS__, __VA_ARGS__)

/// The same under a name of your choice: for overloads, templates, and names that must outlast a renaming.
#define ROLLCALL_REGISTER_AS(name, ...)                                                        \
  [[maybe_unused]] static const bool ROLLCALL_DETAIL_JOIN(rollcall_registered_, __COUNTER__) = \
      ::rollcall::detail::register_function(name, __VA_ARGS__)

#define ROLLCALL_DETAIL_JOIN(a, b) ROLLCALL_DETAIL_JOIN_EXPANDED(a, b)
#define ROLLCALL_DETAIL_JOIN_EXPANDED(a, b) a##b

namespace rollcall {

template <class Signature>
class Function;

/// Declares a function that callers know only by name and type, and that a worker gives a handler with
/// serve():
///
///     inline constexpr rollcall::Function<double(std::span<const float>)> kPush{"push"};
template <class Result, class... Parameters>
class Function<Result(Parameters...)> {
 public:
  /// The characters of the name must outlive this object.
  constexpr explicit Function(std::string_view name) : name_(name) {}

  constexpr std::string_view name() const { return name_.text; }

  /// For the library's own use.
  constexpr const detail::FunctionName& id() const { return name_; }

 private:
  detail::FunctionName name_;
};

namespace detail {

using FunctionAddress = void (*)();

void add_registration(std::string_view name, FunctionAddress address, std::shared_ptr<Handler> handler);

/// Throws unknown_function if the function has not been registered in this process.
const FunctionName& registered_name(FunctionAddress address);

template <class Result, class... Parameters>
bool register_function(std::string_view name, Result (*function)(Parameters...)) {
  add_registration(name, reinterpret_cast<FunctionAddress>(function),
                   make_handler<Unwrapped<Result>, Parameters...>(function));
  return true;
}

template <FunctionObject Callee>
bool register_function(std::string_view, const Callee&) {
  static_assert(!FunctionObject<Callee>,
                "rollcall: a lambda cannot be registered; declare a rollcall::Function and serve() the "
                "lambda under it");
  return false;
}

template <class Result, class... Parameters>
const FunctionName& name_of(Result (*function)(Parameters...)) {
  return registered_name(reinterpret_cast<FunctionAddress>(function));
}

}  // namespace detail
}  // namespace rollcall
