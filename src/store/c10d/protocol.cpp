#include "store/c10d/protocol.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/text.h"

namespace rollcall::detail {
namespace {

// The fields of a request: perhaps a count of keys; each key with its values; then perhaps a number.
struct C10dShape {
  enum { none, one, counted } keys;
  std::size_t values_per_key = 0;
  std::size_t number_bytes = 0;
};

C10dShape shape_of(C10dOperation operation) {
  using enum C10dOperation;
  switch (operation) {
    case num_keys:
    case cancel_wait:
    case list_keys:
      return {C10dShape::none};
    case ping:
      return {C10dShape::none, 0, 4};
    case get:
    case delete_key:
    case queue_pop:
    case queue_len:
      return {C10dShape::one};
    case add:
    case barrier:
      return {C10dShape::one, 0, 8};
    case set:
    case append:
    case queue_push:
      return {C10dShape::one, 1};
    case compare_set:
      return {C10dShape::one, 2};
    case check:
    case wait:
    case multi_get:
      return {C10dShape::counted};
    case multi_set:
      return {C10dShape::counted, 1};
    default:
      throw Error(ErrorCode::unavailable, concat("operation ", static_cast<int>(operation),
                                                 " of PyTorch's protocol is not known here"));
  }
}

}  // namespace

void write_c10d_request(std::string& out, C10dOperation operation, std::span<const std::string> keys,
                        std::span<const std::string> values, std::int64_t number) {
  const auto write_string = [&out](const std::string& string) {
    out += c10d_bytes(std::ssize(string));
    out += string;
  };
  const C10dShape shape = shape_of(operation);
  out += static_cast<char>(operation);
  if (shape.keys == C10dShape::counted) out += c10d_bytes(std::ssize(keys));
  for (std::size_t i = 0; i < keys.size(); ++i) {
    write_string(keys[i]);
    std::ranges::for_each(values.subspan(i * shape.values_per_key, shape.values_per_key), write_string);
  }
  out += c10d_bytes(number, shape.number_bytes);
}

C10dRequest* C10dRequestReader::read(std::string_view& input) {
  while (step(input)) {
    if (awaiting_ == Awaiting::operation) return &request_;
  }
  return nullptr;
}

// Reads one field. False if the input ran out first.
bool C10dRequestReader::step(std::string_view& input) {
  if (awaiting_ == Awaiting::bytes) {
    const std::string_view piece = input.substr(0, bytes_left_);
    *string_ += piece;
    input.remove_prefix(piece.size());
    bytes_left_ -= piece.size();
    if (bytes_left_ == 0) awaiting_ = after_string();
    return bytes_left_ == 0;
  }
  const C10dShape shape = shape_of(request_.operation);
  const std::size_t size = awaiting_ == Awaiting::operation ? 1
                           : awaiting_ == Awaiting::number  ? shape.number_bytes
                                                            : 8;
  const std::optional<std::uint64_t> number = take_number(input, size);
  if (!number) return false;
  if (awaiting_ == Awaiting::operation) {
    start(static_cast<std::uint8_t>(*number));
  } else if (awaiting_ == Awaiting::count) {
    check_key_count(*number);
    strings_left_ = *number * (1 + shape.values_per_key);
    awaiting_ = after_string();
  } else if (awaiting_ == Awaiting::length) {
    start_string(*number);
  } else {
    request_.number = static_cast<std::int64_t>(*number);
    awaiting_ = Awaiting::operation;
  }
  return true;
}

void C10dRequestReader::start(std::uint8_t opcode) {
  const C10dShape shape = shape_of(static_cast<C10dOperation>(opcode));
  request_.operation = static_cast<C10dOperation>(opcode);
  request_.keys.clear();
  request_.values.clear();
  strings_left_ = shape.keys == C10dShape::one ? 1 + shape.values_per_key : 0;
  awaiting_ = shape.keys == C10dShape::counted ? Awaiting::count : after_string();
}

void C10dRequestReader::start_string(std::uint64_t length) {
  const bool is_key = strings_left_-- % (1 + shape_of(request_.operation).values_per_key) == 0;
  if (is_key) {
    check_key_size(length > 0 ? length - 1 : 0, limits_);  // The client has put a slash in front.
  } else {
    check_value_size(length, limits_);
  }
  string_ = &(is_key ? request_.keys : request_.values).emplace_back();
  bytes_left_ = length;
  awaiting_ = Awaiting::bytes;
}

std::optional<std::uint64_t> C10dRequestReader::take_number(std::string_view& input, std::size_t size) {
  const std::size_t count = input.copy(reinterpret_cast<char*>(&number_) + filled_, size - filled_);
  input.remove_prefix(count);
  filled_ += count;
  if (filled_ < size) return std::nullopt;
  filled_ = 0;
  return std::exchange(number_, 0);
}

}  // namespace rollcall::detail
