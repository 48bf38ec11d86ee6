#pragma once

#include <capnp/generated-header-support.h>
#include <capnp/message.h>
#include <capnp/serialize.h>
#include <rollcall/detail/scalar_codecs.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>

// Cap'n Proto structs as arguments and results, for messages that must evolve: two binaries can call each
// other as long as the struct has the same id, whichever fields each knows. Link CapnProto::capnp to use this
// header.
namespace rollcall {

/// How deep the structs and lists of a Message may nest. A deeper one fails to decode, as invalid_argument.
/// The limit keeps a malformed message from overflowing the receiver's stack.
inline constexpr int kMaxMessageDepth = 1024;

/// Owns a message whose root is the generated struct `Root`. Copies share it. Fill it through builder() on
/// one thread, then leave it alone. Its readers and builders throw kj exceptions, as Cap'n Proto's always do.
template <class Root>
class Message {
 public:
  Message() { message_->template initRoot<Root>(); }

  /// A deep copy, unknown fields included.
  Message(typename Root::Reader root) { message_->setRoot(root); }

  typename Root::Builder builder() { return message_->template getRoot<Root>(); }
  typename Root::Reader reader() const { return message_->template getRoot<Root>().asReader(); }

 private:
  friend struct Codec<Message>;

  std::shared_ptr<capnp::MallocMessageBuilder> message_ = std::make_shared<capnp::MallocMessageBuilder>();
};

template <class Root>
struct Codec<Message<Root>> {
  static std::string describe() {
    return detail::describe_as("capnp", {std::to_string(capnp::typeId<Root>())});
  }

  static void encode(Writer& out, const Message<Root>& message) {
    const auto words = std::make_shared<kj::Array<capnp::word>>(capnp::messageToFlatArray(*message.message_));
    out.write(std::uint64_t{words->size()});
    out.write_array(std::as_bytes(std::span(words->begin(), words->size())), sizeof(capnp::word), words);
  }

  static Message<Root> decode(Reader& in) {
    const auto count = in.read<std::uint64_t>();
    const std::span<const std::byte> bytes = in.read_array(count, sizeof(capnp::word));
    capnp::ReaderOptions options;
    options.traversalLimitInWords = 8 * count + 1024;
    options.nestingLimit = kMaxMessageDepth;
    try {
      capnp::FlatArrayMessageReader message({reinterpret_cast<const capnp::word*>(bytes.data()), count},
                                            options);
      return Message<Root>(message.getRoot<Root>());
    } catch (const kj::Exception& exception) {
      in.fail(exception.getDescription().cStr());
    }
  }
};

}  // namespace rollcall
