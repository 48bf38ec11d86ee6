#pragma once

#include <rollcall/function.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

// What ROLLCALL_REGISTER_CLASS makes of a class: one registered function for its constructor, and one for
// each method.
namespace rollcall::detail {

/// The macro's specialisation has Constructor, kName, kMethodNames and kMethods.
template <class T>
struct RemoteClass {};

template <class T>
constexpr bool check_class() {
  constexpr bool kRegistered = requires { RemoteClass<T>::kName; };
  static_assert(kRegistered, "rollcall: the class needs ROLLCALL_REGISTER_CLASS, where this file can see it");
  return kRegistered;
}

/// What is sent before the arguments: for a constructor, the ids of the object and of its first hold; for a
/// method, the call's place in the order. docs/internals/objects.md has the protocol.
using ConstructorHeader = std::array<std::uint64_t, 2>;
using MethodHeader = std::array<std::uint64_t, 5>;

/// The object that this thread's method is to run on, or where its constructor is to leave one.
std::shared_ptr<void>& current_object();

struct ClassFunction {
  const Signature* signature = nullptr;  // With the header, which `handler` does not read.
  std::shared_ptr<Handler> handler;
};

/// The names that a class's functions go by. It is never destroyed.
class ClassNames;

/// `functions` are the constructor, to_here() if there is one, and the methods. `identity` tells two classes
/// of one name apart.
const ClassNames& add_class(std::string_view name, std::string_view method_names, FunctionAddress identity,
                            const std::vector<ClassFunction>& functions);

inline constexpr std::size_t kConstructor = 0, kToHere = 1, kFirstMethod = 2;

/// Throws unknown_function if the index is past the last method.
const FunctionName& name_in_class(const ClassNames& names, std::size_t index);

template <class T, class... Parameters>
ClassFunction make_constructor(std::type_identity<T(Parameters...)>) {
  return {&signature_of<void, ConstructorHeader, Parameters...>(),
          make_handler<void, Parameters...>([](auto&&... arguments) {
            current_object() = std::make_shared<T>(std::forward<decltype(arguments)>(arguments)...);
          })};
}

template <class T, class Result, class... Parameters, class Method>
ClassFunction bind_method(Method method) {
  return {&signature_of<Unwrapped<Result>, MethodHeader, Parameters...>(),
          make_handler<Unwrapped<Result>, Parameters...>([method](auto&&... arguments) -> Result {
            return std::invoke(method, *static_cast<T*>(current_object().get()),
                               std::forward<decltype(arguments)>(arguments)...);
          })};
}

template <class T, class Result, class Base, class... Parameters>
ClassFunction make_method(Result (Base::*method)(Parameters...)) {
  return bind_method<T, Result, Parameters...>(method);
}

template <class T, class Result, class Base, class... Parameters>
ClassFunction make_method(Result (Base::*method)(Parameters...) const) {
  return bind_method<T, Result, Parameters...>(method);
}

template <class T>
ClassFunction make_to_here() {
  if constexpr (can_travel<false, T>()) {
    // It encodes the object while no method runs, and borrows nothing from it, so T need not be copyable.
    struct Copier final : Handler {
      using Handler::Handler;
      std::unique_ptr<DeferredResult> run(Reader& arguments, Payload& result) override {
        arguments.expect_end();
        Writer(result, false).write(*static_cast<const T*>(current_object().get()));
        result.flatten();  // A Buffer member would go by reference, while the next method changes it.
        return nullptr;
      }
    };
    return {&signature_of<T, MethodHeader>(), std::make_shared<Copier>(signature_of<T>())};
  } else {
    return {};
  }
}

/// Registers the class on first use.
template <class T>
const ClassNames& names_of_class() {
  using Class = RemoteClass<T>;
  static const ClassNames* const names = std::apply(
      [](auto... methods) {
        return &add_class(Class::kName, Class::kMethodNames,
                          reinterpret_cast<FunctionAddress>(&names_of_class<T>),
                          {make_constructor(std::type_identity<typename Class::Constructor>()),
                           make_to_here<T>(), make_method<T>(methods)...});
      },
      Class::kMethods);
  return *names;
}

template <class T, class Method>
const FunctionName& name_of_method(Method method) {
  std::size_t index = kFirstMethod;
  [[maybe_unused]] const auto is_it = [&](auto listed) {
    if constexpr (requires { listed == method; }) {
      if (listed == method) return true;
    }
    ++index;
    return false;
  };
  std::apply([&](auto... listed) { static_cast<void>((is_it(listed) || ...)); }, RemoteClass<T>::kMethods);
  return name_in_class(names_of_class<T>(), index);
}

}  // namespace rollcall::detail
