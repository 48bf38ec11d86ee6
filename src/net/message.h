#pragma once

#include <capnp/message.h>
#include <capnp/serialize.h>
#include <rollcall/error.h>

#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/text.h"
#include "net/framing.h"
#include "schema/handshake.capnp.h"

// Conversions between Cap'n Proto's types and the standard ones.
namespace rollcall::detail {

inline std::string_view as_view(capnp::Data::Reader data) {
  return {reinterpret_cast<const char*>(data.begin()), data.size()};
}

inline std::string_view as_view(capnp::Text::Reader text) { return {text.begin(), text.size()}; }

inline capnp::Data::Reader as_data(std::string_view bytes) {
  return {reinterpret_cast<const kj::byte*>(bytes.empty() ? "" : bytes.data()), bytes.size()};
}

inline kj::ArrayPtr<const capnp::word> as_words(std::span<const std::byte> frame) {
  return {reinterpret_cast<const capnp::word*>(frame.data()), frame.size() / sizeof(capnp::word)};
}

/// Appends a message in standard stream framing.
inline void append_frame(std::string& out, kj::ArrayPtr<const kj::ArrayPtr<const capnp::word>> segments) {
  const auto append_field = [&out](std::size_t value) {
    const auto field = static_cast<std::uint32_t>(value);
    out.append(reinterpret_cast<const char*>(&field), sizeof field);
  };
  append_field(segments.size() - 1);
  for (const auto& segment : segments) append_field(segment.size());
  if (segments.size() % 2 == 0) append_field(0);
  for (const auto& segment : segments) out.append(segment.asChars().begin(), segment.asChars().size());
}

inline std::string to_frame(capnp::MessageBuilder& message) {
  std::string frame;
  append_frame(frame, message.getSegmentsForOutput());
  return frame;
}

/// Returns what `read` makes of the message in `bytes`, which need no alignment.
/// Throws `unavailable`, calling the message `what`, if it is malformed.
template <class Root, class Read>
auto read_message(std::string_view bytes, std::string_view what, Read read) {
  try {
    if (!is_one_frame(bytes)) {
      throw Error(ErrorCode::unavailable, concat(what, " is malformed"));
    }
    auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
    std::memcpy(words.asBytes().begin(), bytes.data(), words.asBytes().size());
    capnp::ReaderOptions options;
    options.traversalLimitInWords = 8 * words.size();
    capnp::FlatArrayMessageReader message(words, options);
    return read(message.getRoot<Root>());
  } catch (const kj::Exception& exception) {
    throw Error(ErrorCode::unavailable, concat(what, " is malformed: ", exception.getDescription().cStr()));
  }
}

/// A code that a newer peer added becomes `unavailable`.
inline ErrorCode to_error_code(unsigned position) {
  return position <= static_cast<unsigned>(ErrorCode::unavailable) ? static_cast<ErrorCode>(position)
                                                                   : ErrorCode::unavailable;
}

inline Error to_error(wire::Failure::Reader failure) {
  const std::optional<Error> cause =
      failure.hasCause() ? std::optional(to_error(failure.getCause())) : std::nullopt;
  return {to_error_code(failure.getCode()), failure.getMessage().cStr(), failure.getWorker().cStr(),
          failure.getFunction().cStr(), cause ? &*cause : nullptr};
}

inline void write_failure(wire::Failure::Builder failure, const Error& error) {
  failure.setCode(static_cast<std::uint16_t>(error.code()));
  failure.setMessage(error.what());
  failure.setWorker(error.worker());
  if (!error.function().empty()) failure.setFunction(error.function());
  if (error.cause() != nullptr) write_failure(failure.initCause(), *error.cause());
}

}  // namespace rollcall::detail
