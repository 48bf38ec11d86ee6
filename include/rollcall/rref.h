#pragma once

#include <rollcall/detail/remote_class.h>
#include <rollcall/duration.h>
#include <rollcall/future.h>
#include <rollcall/worker_info.h>

#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

/// Lets every worker in this process host objects of a class, and use those of others. Give the constructor's
/// signature, then up to 64 methods, none of them overloaded. Write it at global scope; it may be in a
/// header.
///
///     ROLLCALL_REGISTER_CLASS(Counter, Counter(int), increment, value);
#define ROLLCALL_REGISTER_CLASS(Class, constructor, ...)                                           \
  template <>                                                                                      \
  struct rollcall::detail::RemoteClass<Class> {                                                    \
    using Constructor = constructor;                                                               \
    static constexpr std::string_view kName = #Class;                                              \
    static constexpr std::string_view kMethodNames = #__VA_ARGS__;                                 \
    static constexpr auto kMethods = std::make_tuple(ROLLCALL_DETAIL_MEMBERS(Class, __VA_ARGS__)); \
    static inline const void* const kRegistered = &names_of_class<Class>();                        \
  }

namespace rollcall {
namespace detail {

class AgentCore;
class ObjectProxy;
class ProxyTable;

/// A call to a constructor or a method, while its arguments are being written. It has its place in the order
/// from the start, and gives that up if it is never sent.
class ObjectCall {
 public:
  static ObjectCall to_constructor(AgentCore& agent, const Target& owner);
  static ObjectCall to_method(const std::shared_ptr<ObjectProxy>& proxy, Duration timeout, bool detached);

  template <class Result, class Header, class... Parameters>
  Future<Result> send(const FunctionName& name, bool wait, Argument<Parameters>... arguments) {
    if constexpr (check_types<Result, Parameters...>()) {
      [[maybe_unused]] Writer out(arguments_, wait);
      (Decoded<std::remove_cvref_t<Parameters>>::write(out, arguments), ...);
      return Future<Result>(send_encoded(name, signature_of<Result, Header, Parameters...>(), wait));
    } else {
      return {};
    }
  }

  /// The two steps of send().
  Payload& arguments() { return arguments_; }
  std::shared_ptr<FutureState> send_encoded(const FunctionName& name, const Signature& signature, bool wait);

  const std::shared_ptr<ObjectProxy>& proxy() const { return proxy_; }

 private:
  ObjectCall(std::shared_ptr<ObjectProxy> proxy, Target owner)
      : proxy_(std::move(proxy)), owner_(std::move(owner)) {}

  static ObjectCall to_constructor(ProxyTable& proxies, const Target& owner);

  std::shared_ptr<ObjectProxy> proxy_;
  Target owner_;
  Payload arguments_;
};

WorkerInfo owner_of(const std::shared_ptr<ObjectProxy>& proxy);
void write_reference(Writer& out, const std::shared_ptr<ObjectProxy>& proxy);
std::shared_ptr<ObjectProxy> read_reference(Reader& in);

}  // namespace detail

/// A reference to an object that lives on some worker, its owner. It may be copied, be an argument or a
/// result, and be used from any thread. The object is destroyed, on one of its owner's pool threads, when the
/// last reference anywhere has gone, when the workers that hold the rest are lost, or when the owner leaves
/// the job; but a future that one of its methods returned keeps it until that is complete or its promise is
/// dropped.
///
/// Calls on one object run one at a time, in the order in which each thread made them. A method that returns
/// a future gives up its turn when it returns. Once this worker has left the job, or in a child of fork(),
/// calls throw not_initialized.
template <class T>
class RRef {
 public:
  /// An empty reference. It can be sent; calling it throws invalid_argument.
  RRef() = default;

  /// For the library's own use.
  explicit RRef(std::shared_ptr<detail::ObjectProxy> proxy) : proxy_(std::move(proxy)) {}

  bool valid() const { return proxy_ != nullptr; }
  explicit operator bool() const { return valid(); }

  /// Does not block.
  WorkerInfo owner() const { return detail::owner_of(proxy_); }

  /// A copy whose calls each fail as `timeout` this long after they were made. The limit is not sent along.
  [[nodiscard]] RRef timeout(Duration timeout) const {
    RRef copy = *this;
    copy.timeout_ = timeout;
    return copy;
  }

  /// A copy whose calls do not inherit the deadline of the handler that makes them.
  [[nodiscard]] RRef detached() const {
    RRef copy = *this;
    copy.is_detached_ = true;
    return copy;
  }

  /// These block and throw as Agent's do, and throw unknown_function for a method that is not registered.
  template <class Result, class Base, class... Parameters>
  detail::Unwrapped<Result> rpc_sync(Result (Base::*method)(Parameters...),
                                     detail::Argument<Parameters>... arguments) const {
    return call<Result, Base, Parameters...>(method, true, arguments...).get();
  }

  template <class Result, class Base, class... Parameters>
  detail::Unwrapped<Result> rpc_sync(Result (Base::*method)(Parameters...) const,
                                     detail::Argument<Parameters>... arguments) const {
    return call<Result, Base, Parameters...>(method, true, arguments...).get();
  }

  template <class Result, class Base, class... Parameters>
  Future<detail::Unwrapped<Result>> rpc_async(Result (Base::*method)(Parameters...),
                                              detail::Argument<Parameters>... arguments) const {
    return call<Result, Base, Parameters...>(method, false, arguments...);
  }

  template <class Result, class Base, class... Parameters>
  Future<detail::Unwrapped<Result>> rpc_async(Result (Base::*method)(Parameters...) const,
                                              detail::Argument<Parameters>... arguments) const {
    return call<Result, Base, Parameters...>(method, false, arguments...);
  }

  /// Blocks for a copy of the object, which takes its turn among the calls. T needs a codec.
  T to_here() const {
    const detail::FunctionName& name = detail::name_in_class(detail::names_of_class<T>(), detail::kToHere);
    return detail::ObjectCall::to_method(proxy_, timeout_, is_detached_)
        .send<T, detail::MethodHeader>(name, true)
        .get();
  }

 private:
  friend struct Codec<RRef>;

  template <class Result, class Base, class... Parameters, class Method>
  Future<detail::Unwrapped<Result>> call(Method method, bool wait,
                                         detail::Argument<Parameters>... arguments) const {
    static_assert(std::is_base_of_v<Base, T>, "rollcall: the method belongs to another class");
    if constexpr (detail::check_class<T>()) {
      const detail::FunctionName& name = detail::name_of_method<T>(method);
      return detail::ObjectCall::to_method(proxy_, timeout_, is_detached_)
          .send<detail::Unwrapped<Result>, detail::MethodHeader, Parameters...>(name, wait, arguments...);
    } else {
      return {};
    }
  }

  std::shared_ptr<detail::ObjectProxy> proxy_;
  Duration timeout_ = forever;
  bool is_detached_ = false;
};

template <class T>
struct Codec<RRef<T>> : detail::BuiltInCodec<> {
  static std::string describe() {
    if constexpr (detail::check_class<T>()) {
      return detail::describe_as("rref", {std::string(detail::RemoteClass<T>::kName)});
    } else {
      return {};
    }
  }
  static void encode(Writer& out, const RRef<T>& reference) {
    detail::write_reference(out, reference.proxy_);
  }
  static RRef<T> decode(Reader& in) { return RRef<T>(detail::read_reference(in)); }
};

namespace detail {

template <class Constructor>
struct Builder;

template <class T, class... Parameters>
struct Builder<T(Parameters...)> {
  static RRef<T> build(AgentCore& agent, const Target& owner, Argument<Parameters>... arguments) {
    const FunctionName& name = name_in_class(names_of_class<T>(), kConstructor);
    ObjectCall call = ObjectCall::to_constructor(agent, owner);
    call.send<void, ConstructorHeader, Parameters...>(name, true, arguments...).get();
    return RRef<T>(call.proxy());
  }
};

template <class T, class... Arguments>
RRef<T> construct(AgentCore& agent, const Target& owner, Arguments&&... arguments) {
  if constexpr (check_class<T>()) {
    using Registered = Builder<typename RemoteClass<T>::Constructor>;
    constexpr bool kFits = requires {
      Registered::build(agent, owner, std::forward<Arguments>(arguments)...);
    };
    static_assert(kFits, "rollcall: the arguments do not fit the constructor in ROLLCALL_REGISTER_CLASS");
    if constexpr (kFits) return Registered::build(agent, owner, std::forward<Arguments>(arguments)...);
  }
  __builtin_unreachable();
}

}  // namespace detail
}  // namespace rollcall
