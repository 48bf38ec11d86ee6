#include <rollcall/rref.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "base/text.h"
#include "rpc/dynamic/encoding.h"

namespace rollcall::dynamic {
namespace {

using detail::concat;
using detail::quote;

// Thrown from within a value. Each level that it passes adds its step to the front of the path.
struct Misfit {
  std::string problem;
  bool is_out_of_range = false;
  std::string path{};
};

template <class T>
const T* as(const Value& value) {
  return std::get_if<T>(&value.data);
}

const Value& without_tags(const Value& value) {
  const Tagged* const tagged = as<Tagged>(value);
  return tagged != nullptr ? without_tags(*tagged->value) : value;
}

std::string describe_value(const Value& value) {
  constexpr std::array<std::string_view, std::variant_size_v<decltype(Value::data)>> kKinds{
      "an empty value", "a bool",           "an integer", "an integer",
      "a float",        "a complex number", "a string",   "a string of bytes",
      "a tensor",       "a list",           "a tuple",    "a set",
      "a map",          "a value",          "an integer", "a reference"};
  if (const auto* const tensor = as<Tensor>(value))
    return concat("the tensor ", to_string(tensor->dtype()), detail::format_shape(tensor->shape()));
  if (const auto* const reference = as<Reference>(value))
    return concat("a reference to a ", quote(reference->class_name));
  return std::string(kKinds[value.data.index()]);
}

[[noreturn]] void refuse_kind(const Type& type, const Value& value) {
  throw Misfit{concat(describe_value(value), " does not fit ", detail::abbreviate(type.text, 200))};
}

[[noreturn]] void refuse_range(const Type& type, std::string_view number) {
  throw Misfit{concat(detail::abbreviate(number, 60), " is out of the range of ", type.text), true};
}

template <class Integer>
Integer to_integer(const Type& type, const Value& value) {
  const auto narrow = [&](auto number) {
    if (!std::in_range<Integer>(number)) refuse_range(type, concat(number));
    return static_cast<Integer>(number);
  };
  if (const auto* const number = as<std::int64_t>(value)) return narrow(*number);
  if (const auto* const number = as<std::uint64_t>(value)) return narrow(*number);
  if (const auto* const truth = as<bool>(value)) return *truth;
  if (const auto* const large = as<LargeInteger>(value)) refuse_range(type, large->hexadecimal);
  refuse_kind(type, value);
}

double to_double(const Type& type, const Value& value) {
  if (const auto* const number = as<double>(value)) return *number;
  if (const auto* const number = as<std::uint64_t>(value)) return static_cast<double>(*number);
  const auto* const large = as<LargeInteger>(value);
  if (large == nullptr) return static_cast<double>(to_integer<std::int64_t>(type, value));
  const double number = std::strtod(large->hexadecimal.c_str(), nullptr);
  if (std::isinf(number)) refuse_range(type, large->hexadecimal);
  return number;
}

// It rounds, but does not turn a finite number into infinity.
template <class Float>
Float to_float(const Type& type, double number) {
  if constexpr (sizeof(Float) >= sizeof(double)) {
    return number;
  } else {
    const auto rounded = static_cast<Float>(static_cast<float>(number));
    if (std::isfinite(number) && std::isinf(static_cast<float>(rounded))) refuse_range(type, "the number");
    return rounded;
  }
}

template <class Number>
Number to_number(const Type& type, const Value& value) {
  if (const auto* const tensor = as<Tensor>(value); tensor != nullptr && tensor->shape().empty())
    return to_number<Number>(type, element_of(*tensor, 0));
  if constexpr (std::is_same_v<Number, bool>) {
    if (as<bool>(value) == nullptr) refuse_kind(type, value);
    return *as<bool>(value);
  } else if constexpr (std::is_integral_v<Number>) {
    return to_integer<Number>(type, value);
  } else if constexpr (requires(Number number) { number.imag(); }) {
    using Part = typename Number::value_type;
    const auto* const given = as<std::complex<double>>(value);
    const std::complex<double> number = given != nullptr ? *given : to_double(type, value);
    return {to_float<Part>(type, number.real()), to_float<Part>(type, number.imag())};
  } else {
    return to_float<Number>(type, to_double(type, value));
  }
}

// Whether the value is what reading that type would give, which makes it a variant's first choice.
bool is_of_own_kind(const Type& type, const Value& value) {
  switch (type.kind) {
    case Type::Kind::number:
      if (type.dtype == DType::boolean) return as<bool>(value) != nullptr;
      if (type.dtype < DType::f16)
        return as<std::int64_t>(value) != nullptr || as<std::uint64_t>(value) != nullptr;
      return type.dtype < DType::c64 ? as<double>(value) != nullptr
                                     : as<std::complex<double>>(value) != nullptr;
    case Type::Kind::list:
    case Type::Kind::array:
      return is_byte(type.parts[0]) ? as<Buffer<std::byte>>(value) != nullptr : as<List>(value) != nullptr;
    case Type::Kind::set:
      return as<Set>(value) != nullptr;
    case Type::Kind::tuple:
      return as<Tuple>(value) != nullptr;
    case Type::Kind::string:
      return as<std::string>(value) != nullptr;
    case Type::Kind::map:
    case Type::Kind::structure:
      return as<Map>(value) != nullptr;
    default:
      return type.kind != Type::Kind::long_double || as<double>(value) != nullptr;
  }
}

// The items of any kind of sequence.
class Sequence {
 public:
  Sequence(const Type& type, const Value& value) {
    if (const auto* const list = as<List>(value)) {
      items_ = list->items;
    } else if (const auto* const tuple = as<Tuple>(value)) {
      items_ = tuple->items;
    } else if (const auto* const set = as<Set>(value); set != nullptr && type.kind == Type::Kind::set) {
      items_ = set->items;
    } else if (const auto* const bytes = as<Buffer<std::byte>>(value);
               bytes != nullptr && type.parts.size() == 1 && is_byte(type.parts[0])) {
      tensor_ = Tensor::adopt(DType::u8, {std::ssize(*bytes)}, bytes->data(), bytes->owner());
    } else if (const auto* const tensor = as<Tensor>(value); tensor != nullptr && !tensor->shape().empty()) {
      tensor_ = *tensor;
    } else {
      refuse_kind(type, value);
    }
  }

  std::size_t size() const { return tensor_ ? tensor_->shape()[0] : items_.size(); }

  /// The tensor, if its bytes are those of a list of that type.
  const Tensor* packed_as(const Type& element) const {
    const bool is_number = element.kind == Type::Kind::number || element.kind == Type::Kind::character;
    return is_number && tensor_ && tensor_->dtype() == element.dtype && tensor_->shape().size() == 1
               ? &*tensor_
               : nullptr;
  }

  void require_size(const Type& type, std::uint64_t wanted) const {
    if (size() != wanted)
      throw Misfit{concat(size(), " items do not fit ", detail::abbreviate(type.text, 200))};
  }

  /// Calls `action` with each item and its index.
  template <class Action>
  void for_each(Action action) const {
    for (std::size_t i = 0; i < size(); ++i) {
      try {
        tensor_ ? action(element_of(*tensor_, i), i) : action(items_[i], i);
      } catch (Misfit& misfit) {
        misfit.path.insert(0, concat('[', i, ']'));
        throw;
      }
    }
  }

 private:
  std::span<const Value> items_;
  std::optional<Tensor> tensor_;
};

class ValueWriter {
 public:
  explicit ValueWriter(Writer& out) : out_(out) {}

  void write(const Type& type, const Value& given, const EnclosingStructs* structs) {
    using Kind = Type::Kind;
    const Value& value = without_tags(given);
    switch (type.kind) {
      case Kind::nothing:
        require<std::monostate>(type, value);
        return;
      case Kind::number:
        return with_number_type(type.dtype,
                                [&](auto number) { out_.write(to_number<decltype(number)>(type, value)); });
      case Kind::long_double:
        return out_.write(to_number<long double>(type, value));
      case Kind::character:
        if (require<std::string>(type, value).size() != 1) throw Misfit{"a char needs a string of one byte"};
        return out_.write(as<std::string>(value)->front());
      case Kind::string:
        if (const auto* const bytes = as<Buffer<std::byte>>(value))
          return detail::write_plain_list<std::byte>(out_, *bytes, unless_borrowed(bytes->owner()));
        return out_.write(require<std::string>(type, value));
      case Kind::list:
      case Kind::array:
      case Kind::set:
        return write_elements(type, Sequence(type, value), structs);
      case Kind::map:
        return write_map(type, value, structs);
      case Kind::optional:
        out_.write(as<std::monostate>(value) == nullptr);
        return as<std::monostate>(value) == nullptr ? write(type.parts[0], given, structs) : void();
      case Kind::variant:
        return write_variant(type, given, structs);
      case Kind::tuple:
        return write_in_order(type, value, structs);
      case Kind::structure:
        return write_struct(value, {type, structs});
      case Kind::enclosing:
        return write_struct(value, find_enclosing(type, structs));
      case Kind::tensor:
        return write_tensor_value(out_, require<Tensor>(type, value));
      case Kind::reference:
        if (as<std::monostate>(value) != nullptr) return detail::write_reference(out_, nullptr);
        if (require<Reference>(type, value).class_name != type.fields[0]) refuse_kind(type, value);
        return detail::write_reference(out_, as<Reference>(value)->proxy);
      case Kind::any:
        return out_.write(given);
      default:
        throw Misfit{concat("only C++ code can write the type ", quote(type.text))};
    }
  }

 private:
  template <class T>
  static const T& require(const Type& type, const Value& value) {
    if (as<T>(value) == nullptr) refuse_kind(type, value);
    return *as<T>(value);
  }

  void write_elements(const Type& type, const Sequence& sequence, const EnclosingStructs* structs) {
    const Type& element = type.parts[0];
    if (type.kind == Type::Kind::array) {
      sequence.require_size(type, type.length);
    } else {
      out_.write(std::uint64_t{sequence.size()});
    }
    const std::size_t alignment = type.kind == Type::Kind::set ? 1 : element.alignment;
    if (const Tensor* const packed = sequence.packed_as(element)) {
      return out_.write_array({static_cast<const std::byte*>(packed->data()), packed->nbytes()}, alignment,
                              unless_borrowed(packed->owner()));
    }
    out_.write_array({}, alignment);
    sequence.for_each([&](const Value& item, std::size_t) { write(element, item, structs); });
  }

  void write_in_order(const Type& type, const Value& value, const EnclosingStructs* structs) {
    const Sequence sequence(type, value);
    sequence.require_size(type, type.parts.size());
    sequence.for_each([&](const Value& item, std::size_t i) { write(type.parts[i], item, structs); });
  }

  // Pairs in a list count as a map too, since JSON has only strings as keys.
  void write_map(const Type& type, const Value& value, const EnclosingStructs* structs) {
    if (const auto* const pairs = as<List>(value)) {
      out_.write(std::uint64_t{pairs->items.size()});
      return Sequence(type, value).for_each([&](const Value& pair, std::size_t) {
        write_in_order(type, without_tags(pair), structs);
      });
    }
    out_.write(std::uint64_t{require<Map>(type, value).entries.size()});
    for (const auto& [key, mapped] : as<Map>(value)->entries) {
      write(type.parts[0], key, structs);
      try {
        write(type.parts[1], mapped, structs);
      } catch (Misfit& misfit) {
        misfit.path.insert(
            0, as<std::string>(key) != nullptr ? concat('[', quote(*as<std::string>(key)), ']') : "[...]");
        throw;
      }
    }
  }

  void write_struct(const Value& value, const EnclosingStructs& structs) {
    const Type& type = structs.innermost;
    if (as<Tuple>(value) != nullptr) return write_in_order(type, value, &structs);
    const auto& entries = require<Map>(type, value).entries;
    const auto name_of = [](const std::pair<Value, Value>& entry) {
      return as<std::string>(entry.first) != nullptr ? std::string_view(*as<std::string>(entry.first)) : "";
    };
    for (const auto& entry : entries) {
      if (std::ranges::find(type.fields, name_of(entry)) == type.fields.end())
        throw Misfit{concat(detail::abbreviate(type.text, 200), " has no field ", quote(name_of(entry)))};
    }
    for (std::size_t i = 0; i < type.fields.size(); ++i) {
      const auto entry = std::ranges::find(entries, type.fields[i], name_of);
      if (entry == entries.end()) throw Misfit{concat("the field ", quote(type.fields[i]), " is missing")};
      try {
        write(type.parts[i], entry->second, &structs);
      } catch (Misfit& misfit) {
        misfit.path.insert(0, concat('.', type.fields[i]));
        throw;
      }
    }
  }

  // Each alternative is tried on a payload that is thrown away. Nested variants would repeat those trials at
  // every level, so a trial takes the first fit and does not write it again.
  void write_variant(const Type& type, const Value& value, const EnclosingStructs* structs) {
    std::optional<Misfit> closest;
    for (const bool wants_own_kind : {true, false}) {
      for (std::uint32_t index = 0; index < type.parts.size(); ++index) {
        const Type& alternative = type.parts[index];
        if (is_of_own_kind(alternative, without_tags(value)) != wants_own_kind) continue;
        try {
          try_out(alternative, value, structs);
        } catch (Misfit& misfit) {
          if (!closest && (misfit.is_out_of_range || !misfit.path.empty())) closest = std::move(misfit);
          continue;
        }
        out_.write(index);
        return is_trial_ ? void() : write(alternative, value, structs);
      }
    }
    if (closest) throw Misfit(*closest);
    refuse_kind(type, without_tags(value));
  }

  static void try_out(const Type& type, const Value& value, const EnclosingStructs* structs) {
    detail::Payload scratch;
    Writer out(scratch, true);
    ValueWriter trial(out);
    trial.is_trial_ = true;
    trial.write(type, value, structs);
  }

  Writer& out_;
  bool is_trial_ = false;
};

Mismatch explain(std::string_view subject, const Misfit& misfit) {
  return {concat(subject, misfit.path.empty() ? "" : ", at ", detail::abbreviate(misfit.path, 300), ": ",
                 misfit.problem),
          misfit.is_out_of_range};
}

}  // namespace

void write_value(Writer& out, const Type& type, const Value& value, std::string_view subject) try {
  ValueWriter(out).write(type, value, nullptr);
} catch (const Misfit& misfit) {
  throw explain(subject, misfit);
}

void write_arguments(Writer& out, std::span<const Type> parameters, std::span<const Value> arguments,
                     std::string_view function) {
  if (arguments.size() != parameters.size()) {
    throw Mismatch(concat(quote(function), " takes ", parameters.size(),
                          parameters.size() == 1 ? " argument" : " arguments", ", not ", arguments.size()),
                   false);
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    try {
      ValueWriter(out).write(parameters[i], arguments[i], nullptr);
    } catch (const Misfit& misfit) {
      throw explain(concat("argument ", i + 1, " of ", quote(function)), misfit);
    }
  }
}

}  // namespace rollcall::dynamic
