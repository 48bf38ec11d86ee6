#include <rollcall/detail/signature.h>

#include <algorithm>
#include <ostream>

#include "base/log.h"

namespace rollcall {
namespace {

std::string join_with_commas(std::initializer_list<std::string> parts) {
  std::string text;
  for (const std::string& part : parts) text += detail::concat(&part == parts.begin() ? "" : ",", part);
  return text;
}

std::size_t padding_for(std::size_t position, std::size_t alignment) {
  return (alignment - position % alignment) % alignment;
}

}  // namespace

void Writer::write_array(std::span<const std::byte> bytes, std::size_t alignment,
                         std::shared_ptr<const void> owner) {
  const std::size_t padding = padding_for(payload_.size(), alignment);
  std::fill_n(payload_.extend(padding), padding, std::byte{0});
  const bool is_in_large_payload = payload_.size() + bytes.size() >= detail::Payload::kLarge;
  if (bytes.size() < detail::Payload::kMedium || !(may_borrow_ || is_in_large_payload)) {
    write_bytes(bytes.data(), bytes.size());
  } else if (owner || may_borrow_) {
    payload_.splice(bytes, std::move(owner));
  } else {
    // In a block of its own, it is not copied again when the payload grows.
    const auto copy = Buffer<std::byte>::copy_of(bytes);
    payload_.splice(copy, copy.owner());
  }
}

std::span<const std::byte> Reader::read_array(std::uint64_t count, std::size_t element_size) {
  read_bytes(padding_for(part_start_ + position_, element_size));
  if (count > remaining() / element_size) fail("an array is longer than the bytes that hold it");
  const std::span<const std::byte> bytes = read_bytes(count * element_size);
  const std::size_t alignment = std::min(element_size, alignof(std::max_align_t));
  if (part_index_ == 0 || reinterpret_cast<std::uintptr_t>(bytes.data()) % alignment == 0) return bytes;
  // In a payload that has never been sent, as a local stream's, what follows a splice is out of place.
  const std::shared_ptr<std::byte> copy = detail::allocate_aligned_block(bytes.size());
  std::ranges::copy(bytes, copy.get());
  joined_ = copy;
  return {copy.get(), bytes.size()};
}

void Reader::enter_next_part() {
  part_start_ += part_.size();
  part_ = payload_.part(++part_index_);
  position_ = 0;
}

void Reader::skip(std::size_t size) {
  if (size > remaining()) fail("it ends too early");
  while (size > part_.size() - position_) {
    size -= part_.size() - position_;
    enter_next_part();
  }
  position_ += size;
}

std::span<const std::byte> Reader::read_from_next_parts(std::size_t size) {
  if (size > remaining()) fail("it ends too early");
  while (position_ == part_.size()) enter_next_part();
  joined_.reset();
  if (size <= part_.size() - position_) return read_bytes(size);
  // Only a codec that reads in other steps than it has written comes here.
  joined_ = detail::allocate_aligned_block(size);
  payload_.copy_to(joined_.get(), part_start_ + position_, size);
  skip(size);
  return {joined_.get(), size};
}

void Reader::fail(std::string_view problem) {
  failed_ = true;
  throw Error(ErrorCode::invalid_argument, detail::concat("a value cannot be decoded: ", problem));
}

std::shared_ptr<const void> Reader::owner_for(std::size_t size) const {
  constexpr std::size_t kMostCopied = std::size_t{1} << 20;  // Beyond it, the payload is mostly such arrays.
  if (joined_) return nullptr;
  if (size < detail::Payload::kLarge && size < payload_.size() / 2) {
    if (size < detail::Payload::kMedium || (copied_ += size) <= kMostCopied) return nullptr;
  }
  return payload_.owner_of_part(part_index_);
}

std::ostream& operator<<(std::ostream& out, const WorkerInfo& info) {
  return out << "{name: " << info.name << ", rank: " << info.rank << ", ip: " << info.ip
             << ", port: " << info.port << '}';
}

namespace detail {

std::string describe_as(std::string_view name, std::initializer_list<std::string> parts) {
  return concat(name, '<', join_with_commas(parts), '>');
}

std::string describe_struct(const void* identity, std::string_view names,
                            std::vector<std::string> (*types)()) {
  struct Enclosing {
    const void* identity;
    const Enclosing* outer;
  };
  thread_local const Enclosing* innermost = nullptr;
  int distance = 1;
  for (const Enclosing* enclosing = innermost; enclosing != nullptr;
       enclosing = enclosing->outer, ++distance) {
    if (enclosing->identity == identity) return concat('^', distance);
  }
  const Enclosing self{identity, innermost};
  const auto leave = [](const Enclosing* left) { innermost = left->outer; };
  const std::unique_ptr<const Enclosing, decltype(leave)> entered(innermost = &self);
  std::string text;
  for (const std::string& type : types()) {
    const std::size_t end = std::min(names.find(','), names.size());
    text += concat(text.empty() ? "" : ",", trim(names.substr(0, end)), ':', type);
    names.remove_prefix(std::min(end + 1, names.size()));
  }
  return concat('{', text, '}');
}

void warn_of_unlisted_fields(const char* name, FieldPlace whole, std::vector<FieldPlace> listed,
                             bool takes_more) {
  const auto start_of = [](const FieldPlace& place) { return static_cast<const char*>(place.address); };
  std::ranges::sort(listed, {}, start_of);
  listed.push_back({start_of(whole) + whole.size, 0, whole.alignment});
  bool has_gap = false;
  const char* end = start_of(whole);
  for (const FieldPlace& field : listed) {
    has_gap = has_gap || start_of(field) >= end + field.alignment;
    end = std::max(end, start_of(field) + field.size);
  }
  if (!takes_more && !has_gap) return;
  log_warn(name,
           " seems to have a field that its ROLLCALL_FIELDS does not list, and which is therefore not sent; "
           "list it, or "
           "use ROLLCALL_SOME_FIELDS if that is meant");
}

Signature::Signature(std::initializer_list<std::string> parameters, std::string_view result,
                     decltype(&expect_stream) for_stream)
    : text(concat('(', join_with_commas(parameters), ")->", result)),
      hash(hash_text(text)),
      prepare_stream(for_stream) {}

}  // namespace detail
}  // namespace rollcall
