#include <algorithm>

#include "base/mutex.h"
#include "net/message.h"
#include "rpc/transports/capnp_transport.h"

namespace rollcall::detail {
namespace {

class CapnpCaller final : public Transport, public std::enable_shared_from_this<CapnpCaller> {
 public:
  CapnpCaller(std::shared_ptr<Loop> loop, std::shared_ptr<Link> link)
      : loop_(std::move(loop)), link_(std::move(link)) {}

  void start(kj::Own<AsyncSocket> socket) {
    auto closing = kj::newPromiseAndFulfiller<void>();
    auto open = kj::heap<Open>(*this, kj::mv(socket), kj::mv(closing.fulfiller));
    auto ended =
        open->connection.when_closed()
            .then([this] { link_->on_broken(*this, Error(ErrorCode::unavailable, "the connection closed")); })
            .exclusiveJoin(kj::mv(closing.promise));
    open->calls.add(await_credit());
    loop_->spawn(ended.attach(kj::mv(open)));
    link_->connected(shared_from_this());
  }

  std::string_view name() const override { return "capnp"; }

  void send(const CallHeader& header, std::string_view name, const Signature& signature,
            Payload&& arguments) override {
    {
      const MutexLock lock(mutex_);
      arguments_.emplace(header.id, std::move(arguments));
    }
    on_loop([this, call = Call{header, std::string(name), &signature}]() mutable {
      open_->calls.add(send_from(std::move(call), 0));
    });
  }

  void cancel(std::uint64_t id) override {
    withdraw(id);
    on_loop([this, id] { open_->calls.add(send_cancel(id)); });
  }

  void withdraw(std::uint64_t id) override { take_arguments(id); }

  void close() override {
    on_loop([this] { open_->close->fulfill(); });
  }

 private:
  struct Call {
    CallHeader header;
    std::string name;
    const Signature* signature;
  };

  // What lives on the loop's thread for as long as the connection does.
  struct Open final : kj::TaskSet::ErrorHandler {
    Open(CapnpCaller& owner, kj::Own<AsyncSocket> socket, kj::Own<kj::PromiseFulfiller<void>> closer)
        : caller(owner.shared_from_this()), connection(kj::mv(socket)), close(kj::mv(closer)) {
      caller->open_ = this;
    }
    ~Open() noexcept { caller->open_ = nullptr; }

    void taskFailed(kj::Exception&& exception) override {
      caller->link_->on_broken(*caller, to_error(exception));
      close->fulfill();
    }

    std::shared_ptr<CapnpCaller> caller;
    RpcConnection connection;
    kj::Own<kj::PromiseFulfiller<void>> close;
    kj::TaskSet calls{*this};
  };

  template <class Action>
  void on_loop(Action action) {
    loop_->post([self = shared_from_this(), action = std::move(action)]() mutable {
      if (self->open_ != nullptr) action();
    });
  }

  std::unordered_map<std::uint64_t, Payload>::node_type take_arguments(std::uint64_t id) {
    const MutexLock lock(mutex_);
    return arguments_.extract(id);
  }

  kj::Promise<void> await_credit() {
    return open_->connection.worker().creditRequest().send().then([this](auto&& update) {
      link_->add_credit(*this, kSmallCalls, update.getSmall());
      link_->add_credit(*this, kLargeCalls, update.getLarge());
      if (update.getPleaseClose()) link_->close_if_idle(true);
      return await_credit();
    });
  }

  kj::Promise<void> send_cancel(std::uint64_t id) {
    auto request = open_->connection.worker().cancelRequest();
    request.setId(id);
    return request.send().ignoreResult();
  }

  // Sends the piece of the arguments that starts at `offset`: with the call itself, if it is the last.
  kj::Promise<void> send_from(Call call, std::size_t offset) {
    const std::uint64_t id = call.header.id;
    MutexLock lock(mutex_);
    const auto found = arguments_.find(id);
    if (found == arguments_.end()) {
      lock.unlock();
      link_->on_reply(id, Reply::refusal(ErrorCode::cancelled, "it was withdrawn"));
      return send_cancel(id);
    }
    const Payload& arguments = found->second;
    const std::size_t count = std::min<std::size_t>(arguments.size() - offset, wire::PIECE_SIZE);
    const capnp::MessageSize size{count / sizeof(capnp::word) + 32, 0};
    if (offset + count < arguments.size()) {
      auto request = open_->connection.worker().putRequest(size);
      request.setId(id);
      request.setSize(arguments.size());
      arguments.copy_to(start_of(request.initPiece(count)), offset, count);
      return request.send().then([this, call = std::move(call), next = offset + count](auto&&) mutable {
        return send_from(std::move(call), next);
      });
    }
    auto request = open_->connection.worker().callRequest(size);
    arguments.copy_to(start_of(request.initArguments(count)), offset, count);
    lock.unlock();
    take_arguments(id);
    request.setId(id);
    request.setFunction(call.name);
    request.setSignature(call.signature->text);
    request.setTimeoutNanoseconds(nanoseconds_until(call.header.deadline));
    return request.send().then([this, id](auto&& response) { return receive(id, response); });
  }

  kj::Promise<void> receive(std::uint64_t id, wire::Worker::CallResults::Reader results) {
    if (results.hasFailure()) {
      link_->on_reply(
          id, {std::make_unique<Error>(to_error(results.getFailure())), {}, results.getTookNoCredit()});
      return kj::READY_NOW;
    }
    Payload result;
    if (const auto reason =
            reserve_payload(result, "the result", results.getResultSize(), link_->limits().call_bytes)) {
      link_->on_reply(id, Reply::failure(ErrorCode::too_large, *reason));
      return send_cancel(id);
    }
    return receive_piece(id, std::move(result), 0, bytes_of(results.getResult()));
  }

  kj::Promise<void> receive_piece(std::uint64_t id, Payload result, std::size_t offset, ByteSpan piece) {
    const std::size_t left = result.size() - offset;
    if (piece.size() > left || (piece.empty() && left != 0)) {  // The callee drops the rest after a cancel.
      link_->on_reply(id, Reply::failure(ErrorCode::unavailable, "its result did not arrive whole"));
      return kj::READY_NOW;
    }
    std::copy(piece.begin(), piece.end(), result.bytes().data() + offset);
    if (piece.size() == left) {
      link_->on_result(id, std::move(result));
      return kj::READY_NOW;
    }
    auto request = open_->connection.worker().fetchRequest();
    request.setId(id);
    return request.send().then([this, id, kept = std::make_unique<Payload>(std::move(result)),
                                next = offset + piece.size()](auto&& response) {
      return receive_piece(id, std::move(*kept), next, bytes_of(response.getPiece()));
    });
  }

  const std::shared_ptr<Loop> loop_;
  const std::shared_ptr<Link> link_;
  Open* open_ = nullptr;  // The loop thread's.
  Mutex mutex_;
  std::unordered_map<std::uint64_t, Payload> arguments_
      ROLLCALL_GUARDED_BY(mutex_);  // Those not yet sent whole.
};

}  // namespace

void open_capnp_transport(const std::shared_ptr<Loop>& loop, kj::Own<AsyncSocket> socket,
                          const std::shared_ptr<Link>& link) {
  std::make_shared<CapnpCaller>(loop, link)->start(kj::mv(socket));
}

}  // namespace rollcall::detail
