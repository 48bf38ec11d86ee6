#pragma once

#include <rollcall/fields.h>
#include <rollcall/future.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// How a function is told apart from others, and which types it may have.
namespace rollcall::detail {

/// 64-bit FNV-1a. Lanes carry names and signatures as these hashes.
constexpr std::uint64_t hash_text(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

struct FunctionName {
  constexpr explicit FunctionName(std::string_view name) : text(name), hash(hash_text(name)) {}

  std::string_view text;
  std::uint64_t hash;
};

class OutgoingCall;
struct Callee;

/// Makes the consumer's end of the stream that a call is about to open. It runs under the link's lock.
std::shared_ptr<PayloadReferences> expect_stream(const Callee& producer,
                                                 const std::shared_ptr<OutgoingCall>& opening);

/// A function's types as every compiler spells them: "(i32,i32)->i32".
struct Signature {
  Signature(std::initializer_list<std::string> parameters, std::string_view result,
            decltype(&expect_stream) for_stream = nullptr);

  std::string text;
  std::uint64_t hash;

  /// Null unless the result is a Stream. Being a pointer, it keeps streams out of programs that have none.
  decltype(&expect_stream) prepare_stream;
};

/// What an argument is decoded to. A span of values that are not plain views a vector of them.
template <class T>
struct Decoded {
  using Type = T;
  static void write(Writer& out, const T& value) { out.write(value); }
};
template <class T>
requires(!Plain<T>) struct Decoded<std::span<const T>> {
  using Type = std::vector<T>;
  static void write(Writer& out, std::span<const T> values) { write_list(out, values); }
};
template <class Parameter>
using DecodedType = typename Decoded<std::remove_cvref_t<Parameter>>::Type;

/// What a caller passes for a parameter. It takes no part in deduction, so arguments convert.
template <class Parameter>
using Argument = const std::type_identity_t<std::remove_cvref_t<Parameter>>&;

/// The compiler's report names the type at fault on the line above its message.
template <class TypeWithoutCodec>
constexpr void check_parameter_type(std::type_identity<TypeWithoutCodec>) {
  static_assert(!kIsStream<TypeWithoutCodec>, "rollcall: a Stream can be a result, but not an argument");
  static_assert(std::is_void_v<TypeWithoutCodec> || kIsStream<TypeWithoutCodec>,
                "rollcall: unsupported parameter type; give the TypeWithoutCodec named above ROLLCALL_FIELDS "
                "or a Codec");
}

template <class TypeWithoutCodec>
constexpr void check_result_type(std::type_identity<TypeWithoutCodec>) {
  static_assert(!kIsStream<TypeWithoutCodec>,
                "rollcall: a Stream must be the whole result, not a part of it");
  static_assert(
      std::is_void_v<TypeWithoutCodec> || kIsStream<TypeWithoutCodec>,
      "rollcall: unsupported result type; give the TypeWithoutCodec named above ROLLCALL_FIELDS or a Codec");
}

/// A lambda, or another object that can be called, where a function is needed.
template <class Callee>
concept FunctionObject = std::is_class_v<Callee> && !requires(const Callee& callee) {
  callee.id().hash;
};

/// The result of a call that has been rejected. It converts to anything, so that the compiler has nothing
/// more to complain of.
struct NoResult {
  template <class T>
  operator T() const;
  NoResult get() const;
  NoResult wait() const;
};

template <class Callee>
NoResult reject_function_object() {
  static_assert(!FunctionObject<Callee>,
                "rollcall: a lambda cannot be called remotely; call a function that has ROLLCALL_REGISTER, "
                "or declare a "
                "rollcall::Function and serve() the lambda under it");
  return {};
}

/// Returns whether the types are supported, having said what is wrong if not. Callers go on only if they are,
/// which keeps the compiler's report short.
template <class Result, class... Parameters>
constexpr bool check_types() {
  constexpr bool kNoOutput = ((!std::is_lvalue_reference_v<Parameters> ||
                               std::is_const_v<std::remove_reference_t<Parameters>>)&&...);
  constexpr bool kParameters = (can_travel<true, DecodedType<Parameters>>() && ...);
  constexpr bool kResult = kIsStream<Result> || can_travel<true, DecodedType<ValueOf<Result>>>();
  constexpr bool kNoView = kIsStream<Result> || can_travel<false, ValueOf<Result>>();
  static_assert(kNoOutput,
                "rollcall: a non-const reference parameter cannot change the caller's value; return it");
  if constexpr (!kParameters) (check_parameter_type(find_type_without_codec<DecodedType<Parameters>>()), ...);
  if constexpr (!kResult) check_result_type(find_type_without_codec<DecodedType<ValueOf<Result>>>());
  static_assert(!kResult || kNoView,
                "rollcall: a view cannot be a result; return a string, a vector or a Buffer");
  return kNoOutput && kParameters && kNoView;
}

template <class Result>
constexpr decltype(&expect_stream) stream_preparation_for() {
  if constexpr (kIsStream<Result>) {
    return expect_stream;
  } else {
    return nullptr;
  }
}

template <class Result, class... Parameters>
const Signature& signature_of() {
  // Never destroyed, as pool threads may outlive main().
  static const Signature* const signature =
      new Signature({describe<DecodedType<Parameters>>()...}, describe<ValueOf<Result>>(),
                    stream_preparation_for<Result>());
  return *signature;
}

template <class... Parameters>
Payload encode_arguments(bool may_borrow, Argument<Parameters>... arguments) {
  Payload payload;
  [[maybe_unused]] Writer out(payload, may_borrow, may_borrow);
  (Decoded<std::remove_cvref_t<Parameters>>::write(out, arguments), ...);
  return payload;
}

}  // namespace rollcall::detail
