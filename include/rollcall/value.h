#pragma once

#include <rollcall/detail/signature.h>
#include <rollcall/error.h>
#include <rollcall/tensor.h>
#include <rollcall/worker_info.h>

#include <complex>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

// Types and values that are known only at run time, for bindings to other languages and for tools. Nothing
// here blocks. dynamic.h has the calls that use them.
namespace rollcall {
namespace detail {
class ObjectProxy;
}

namespace dynamic {

/// One type of a signature, such as "map<str,list<f32>>".
struct Type {
  enum class Kind {
    nothing,      ///< void.
    number,       ///< Of `dtype`. An enum is its integer, and a duration or a time its count.
    long_double,  ///< A Value keeps only a double of it.
    character,
    string,
    list,
    array,  ///< Of `length` elements.
    set,
    map,
    optional,
    variant,
    tuple,
    structure,  ///< With `fields`.
    enclosing,  ///< The structure that is `length` structures further out.
    tensor,
    reference,  ///< To an object of the class fields[0].
    stream,
    any,      ///< Each value says what it is.
    unknown,  ///< Only a C++ Codec can read or write it.
  };

  /// Text that it does not understand gives Kind::unknown.
  static Type parse(std::string_view text);

  std::string text{};
  Kind kind = Kind::unknown;
  std::vector<Type> parts{};
  std::vector<std::string> fields{};
  std::uint64_t length = 0;
  DType dtype = DType::u8;
  std::size_t alignment = 1;  ///< Of the elements in a list or an array of it.
};

struct Value;

struct List {
  std::vector<Value> items;
};
struct Tuple {
  std::vector<Value> items;
};
struct Set {
  std::vector<Value> items;
};

/// It also stands for a struct, with the fields' names as keys.
struct Map {
  std::vector<std::pair<Value, Value>> entries;
};

/// An integer beyond 64 bits, as text: "-0x1f".
struct LargeInteger {
  std::string hexadecimal;
};

/// A value with a note of what it was in the sender's language. Only `any` carries the note; every other type
/// takes the value alone.
struct Tagged {
  std::string tag;
  std::shared_ptr<const Value> value;  ///< Never null.
};

/// An RRef of any class.
struct Reference {
  std::string class_name;
  std::shared_ptr<detail::ObjectProxy> proxy;  ///< For the library's own use. Null in an empty reference.
};

/// A Buffer or a Tensor in it that has no owner is *borrowed*, as a std::span argument is.
struct Value {
  /// The positions are part of the wire format.
  std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::complex<double>, std::string,
               Buffer<std::byte>, Tensor, List, Tuple, Set, Map, Tagged, LargeInteger, Reference>
      data{};
};

/// A value does not fit its type. The code is invalid_argument, and the text says where the value stands.
class Mismatch : public Error {
 public:
  Mismatch(const std::string& message, bool is_out_of_range)
      : Error(ErrorCode::invalid_argument, message), is_out_of_range_(is_out_of_range) {}

  /// Whether it is a number of the right kind, and only too large or too small.
  bool is_out_of_range() const { return is_out_of_range_; }

 private:
  bool is_out_of_range_;
};

/// Encodes a value as a C++ value of that type would be. An integer fits a float, any sequence or a tensor
/// fits a list, and a variant takes the first alternative that fits. Throws Mismatch, whose text starts with
/// `subject`.
void write_value(Writer& out, const Type& type, const Value& value, std::string_view subject);

/// The same for the arguments of a call to `function`.
void write_arguments(Writer& out, std::span<const Type> parameters, std::span<const Value> arguments,
                     std::string_view function);

/// A list of u8 or char gives a Buffer. Throws invalid_argument if the bytes are no value of that type.
Value read_value(Reader& in, const Type& type);

/// One element of a tensor along its first dimension: a number, or a tensor of one dimension fewer. The index
/// must be in range.
Value element_of(const Tensor& tensor, std::size_t index);

/// The Value of anything that can be an argument.
template <class T>
Value to_value(const T& value) {
  static const Type* const type = new Type(Type::parse(detail::describe<T>()));
  detail::Payload payload = detail::encode_arguments<T>(false, value);
  payload.flatten();
  Reader in(payload);
  return read_value(in, *type);
}

}  // namespace dynamic

/// This lets typed code take and return values of the type `any`.
template <>
struct Codec<dynamic::Value> : detail::BuiltInCodec<> {
  static std::string describe() { return "any"; }
  static void encode(Writer& out, const dynamic::Value& value);
  static dynamic::Value decode(Reader& in);
};

}  // namespace rollcall
