#include "rpc/transports/rpc_connection.h"

#include "net/framing.h"
#include "net/message.h"

namespace rollcall::detail {

class RpcConnection::Messages final : public capnp::MessageStream {
 public:
  using Segments = kj::ArrayPtr<const kj::ArrayPtr<const capnp::word>>;
  using Incoming = kj::Promise<kj::Maybe<capnp::MessageReaderAndFds>>;

  Messages(kj::Own<AsyncSocket> socket, std::optional<PreAuthLimit> pre_auth_limit)
      : socket_(kj::mv(socket)), pre_auth_limit_(std::move(pre_auth_limit)) {}

  Incoming tryReadMessage(kj::ArrayPtr<kj::AutoCloseFd>, capnp::ReaderOptions options,
                          kj::ArrayPtr<capnp::word>) override {
    return read_next(options).catch_([this](kj::Exception&& exception) -> Incoming {
      ended_.fulfiller->fulfill();
      return kj::Exception(kj::Exception::Type::DISCONNECTED, __FILE__, __LINE__,
                           kj::heapString(exception.getDescription()));
    });
  }

  kj::Promise<void> writeMessage(kj::ArrayPtr<const int>, Segments segments) override {
    return writeMessages(kj::arrayPtr(&segments, 1));
  }

  kj::Promise<void> writeMessages(kj::ArrayPtr<Segments> messages) override {
    std::string bytes;
    for (const Segments segments : messages) append_frame(bytes, segments);
    // After a failed write the RPC system cancels its read, which would then never see the end.
    return socket_->write(std::move(bytes)).catch_([this](kj::Exception&& exception) -> kj::Promise<void> {
      ended_.fulfiller->fulfill();
      return kj::mv(exception);
    });
  }

  kj::Maybe<int> getSendBufferSize() override { return nullptr; }

  kj::Promise<void> end() override {
    ended_.fulfiller->fulfill();
    return kj::READY_NOW;
  }

  kj::Promise<void> when_ended() { return kj::mv(ended_.promise); }
  bool closed_in_order() const { return socket_->connection().closed_in_order(); }
  bool has_received_message() const { return received_message_; }

 private:
  static constexpr std::size_t kLargestMessage = std::size_t{8} << 20;

  Incoming read_next(capnp::ReaderOptions options) {
    return catch_errors([&]() -> Incoming {
      if (pre_auth_limit_ && pre_auth_limit_->is_lifted()) pre_auth_limit_.reset();
      const ByteSpan frame = buffer_.take_frame(pre_auth_limit_ ? pre_auth_limit_->bytes : kLargestMessage);
      if (frame.empty()) {
        return socket_->read_some(buffer_.space()).then([this, options](std::size_t got) {
          buffer_.commit(got);
          return read_next(options);
        });
      }
      if (pre_auth_limit_) pre_auth_limit_->bytes -= frame.size();
      received_message_ = true;
      auto words = kj::heapArray<capnp::word>(frame.size() / sizeof(capnp::word));
      std::memcpy(words.asBytes().begin(), frame.data(), frame.size());
      auto reader = kj::heap<capnp::FlatArrayMessageReader>(words, options);
      return kj::Maybe<capnp::MessageReaderAndFds>({reader.attach(kj::mv(words)), nullptr});
    });
  }

  kj::Own<AsyncSocket> socket_;
  std::optional<PreAuthLimit> pre_auth_limit_;
  FrameBuffer buffer_;
  bool received_message_ = false;
  kj::PromiseFulfillerPair<void> ended_ = kj::newPromiseAndFulfiller<void>();
};

RpcConnection::RpcConnection(kj::Own<AsyncSocket> socket)
    : messages_(kj::heap<Messages>(kj::mv(socket), std::nullopt)),
      network_(*messages_, capnp::rpc::twoparty::Side::CLIENT),
      system_(capnp::makeRpcClient(network_)),
      closed_(messages_->when_ended().fork()) {
  capnp::MallocMessageBuilder message(8);
  auto server = message.initRoot<capnp::rpc::twoparty::VatId>();
  server.setSide(capnp::rpc::twoparty::Side::SERVER);
  worker_ = system_.bootstrap(server).castAs<wire::Worker>();
}

RpcConnection::RpcConnection(kj::Own<AsyncSocket> socket, wire::Worker::Client server,
                             std::optional<PreAuthLimit> pre_auth_limit)
    : messages_(kj::heap<Messages>(kj::mv(socket), std::move(pre_auth_limit))),
      network_(*messages_, capnp::rpc::twoparty::Side::SERVER),
      system_(capnp::makeRpcServer(network_, kj::mv(server))),
      closed_(messages_->when_ended().fork()) {}

RpcConnection::~RpcConnection() = default;

bool RpcConnection::closed_in_order() const { return messages_->closed_in_order(); }

bool RpcConnection::has_received_message() const { return messages_->has_received_message(); }

}  // namespace rollcall::detail
