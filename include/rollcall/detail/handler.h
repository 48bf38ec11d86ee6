#pragma once

#include <rollcall/detail/signature.h>

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

// Wraps a typed function in one that takes and returns bytes.
namespace rollcall::detail {

class IncomingCall;
class StreamReader;

/// Lets the caller read a stream that its call has returned.
void serve_stream(StreamReader& reader, IncomingCall& call);

/// The future or stream that a handler returned, with the arguments that it may still refer to.
class DeferredResult {
 public:
  virtual ~DeferredResult() = default;
  virtual FutureState& state() const = 0;

  /// Once the state is done. Throws its failure.
  virtual Payload encode(IncomingCall& call) const = 0;
};

class Handler {
 public:
  explicit Handler(const Signature& signature, const Signature* second_signature = nullptr)
      : signature_(signature), second_signature_(second_signature) {}
  virtual ~Handler() = default;

  const Signature& signature() const { return signature_; }

  /// Null unless callers have a choice, as they have for a Python function with annotations.
  const Signature* second_signature() const { return second_signature_; }

  /// Either fills the empty `result` and returns null, or returns the result to come. Throws what the
  /// function throws, and `result` must then be dropped unread.
  virtual std::unique_ptr<DeferredResult> run(Reader& arguments, Payload& result) = 0;

 private:
  const Signature& signature_;
  const Signature* const second_signature_;
};

/// Such a result is copied, by its lane or by Payload::flatten_if_small(), before its handler's thread goes
/// on.
template <class T>
bool is_one_small_buffer(const Buffer<T>& result) {
  return result.size() * sizeof(T) < Payload::kLarge - kBlockAlignment;
}
constexpr bool is_one_small_buffer(const auto&) { return false; }

/// Large arrays in the result are sent from where they lie, so the payload takes the result over.
template <class Result>
void encode_result(Result result, Payload& payload) {
  if constexpr (std::is_trivially_copyable_v<Result>) {
    Writer(payload, false).write(result);
  } else {
    const auto kept = std::make_shared<const Result>(std::move(result));
    Writer(payload, true, is_one_small_buffer(*kept)).write(*kept);
    payload.keep_alive(kept);
  }
}

template <class Callable, class Result, class... Parameters>
class TypedHandler final : public Handler {
  using Arguments = std::tuple<DecodedType<Parameters>...>;

  struct Deferred final : DeferredResult {
    explicit Deferred(Arguments&& decoded) : arguments(std::move(decoded)) {}
    FutureState& state() const override { return future.state(); }
    Payload encode([[maybe_unused]] IncomingCall& call) const override {
      Payload result;
      if constexpr (kIsStream<Result>) {
        serve_stream(*future.wait().reader(), call);
      } else {
        encode_outcome([&] { return value_of(future); }, result);
      }
      return result;
    }

    Arguments arguments;
    Future<Result> future;
  };

  template <class Compute>
  static void encode_outcome(Compute compute, [[maybe_unused]] Payload& result) {
    if constexpr (std::is_void_v<Result>) {
      compute();
    } else {
      encode_result<Result>(compute(), result);
    }
  }

  // A span parameter gets a span even where a vector stands behind it; the rest are moved.
  template <class Parameter, class Value>
  static decltype(auto) pass(Value& value) {
    if constexpr (std::is_same_v<std::remove_cvref_t<Parameter>, Value>) {
      return std::move(value);
    } else {
      return std::remove_cvref_t<Parameter>(value);
    }
  }

 public:
  explicit TypedHandler(Callable callable)
      : Handler(signature_of<Result, Parameters...>()), callable_(std::move(callable)) {}

  std::unique_ptr<DeferredResult> run(Reader& in, Payload& result) override {
    Arguments arguments = in.read<Arguments>();
    in.expect_end();
    const auto call = [this](auto&... values) -> decltype(auto) {
      return std::invoke(callable_, pass<Parameters>(values)...);
    };
    if constexpr (kIsFuture<std::invoke_result_t<Callable&, std::remove_cvref_t<Parameters>...>>) {
      auto deferred = std::make_unique<Deferred>(std::move(arguments));
      deferred->future = std::apply(call, deferred->arguments);
      return deferred;
    } else if constexpr (kIsStream<Result>) {
      auto deferred = std::make_unique<Deferred>(std::move(arguments));
      const Promise<Result> opened;
      opened.set_value(std::apply(call, deferred->arguments));
      deferred->future = opened.future();
      return deferred;
    } else {
      encode_outcome([&]() -> decltype(auto) { return std::apply(call, arguments); }, result);
      return nullptr;
    }
  }

 private:
  Callable callable_;
};

template <class Result, class... Parameters, class Callable>
std::shared_ptr<Handler> make_handler(Callable callable) {
  constexpr bool kFits = std::is_invocable_v<Callable&, std::remove_cvref_t<Parameters>...>;
  constexpr bool kSupported = check_types<Result, Parameters...>();
  static_assert(kFits || !kSupported,
                "rollcall: the handler cannot be called with the function's parameters");
  if constexpr (kSupported && kFits) {
    using Returned = std::invoke_result_t<Callable&, std::remove_cvref_t<Parameters>...>;
    constexpr bool kGivesResult = kIsFuture<Returned>
                                      ? std::is_same_v<Unwrapped<Returned>, Result>
                                      : std::is_void_v<Result> || std::is_convertible_v<Returned, Result>;
    static_assert(kGivesResult,
                  "rollcall: the handler returns neither the function's result type nor a Future of it");
    if constexpr (kGivesResult)
      return std::make_shared<TypedHandler<Callable, Result, Parameters...>>(std::move(callable));
  }
  return nullptr;
}

}  // namespace rollcall::detail
