#include "rpc/transports/transports.h"
#include "rpc/values/shared_transfer.h"

namespace rollcall::detail {
namespace {

class LocalSink final : public ReplySink {
 public:
  explicit LocalSink(std::weak_ptr<Link> link) : link_(std::move(link)) {}

  void send_reply(std::uint64_t id, Reply&& reply, Urgency) override {
    try {
      deliver_in_process(reply.payload);
    } catch (const std::bad_alloc&) {
      reply = Reply::failure(ErrorCode::too_large, "there is not enough memory for the result");
    }
    if (const auto link = link_.lock()) link->on_reply(id, std::move(reply));
  }

 private:
  const std::weak_ptr<Link> link_;
};

// The call is encoded, queued and run like any other. Its arguments have been through deliver_in_process().
class LocalTransport final : public Transport {
 public:
  explicit LocalTransport(std::shared_ptr<Session> session) : session_(std::move(session)) {}

  std::string_view name() const override { return "local"; }
  bool needs_credit() const override { return false; }

  void send(const CallHeader& header, std::string_view, const Signature&, Payload&& arguments) override {
    session_->receive(header, std::move(arguments));
    session_->dispatch();
  }

  void cancel(std::uint64_t id) override { session_->cancel(id); }
  void close() override { session_->close(); }

 private:
  const std::shared_ptr<Session> session_;
};

}  // namespace

void open_local_transport(Callee self, Dispatcher& dispatcher) {
  const auto session =
      std::make_shared<Session>(dispatcher, dispatcher.self(), self.incarnation,
                                std::make_shared<LocalSink>(self.link.weak_from_this()), false);
  dispatcher.add_session(session);
  self.link.connected(std::make_shared<LocalTransport>(session));
}

}  // namespace rollcall::detail
