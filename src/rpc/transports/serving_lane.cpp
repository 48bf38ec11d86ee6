#include "net/message.h"
#include "rpc/transports/lane.h"
#include "rpc/transports/transports.h"

namespace rollcall::detail {
namespace {

class ServingLane final : public Lane, public ReplySink {
 public:
  ServingLane(std::unique_ptr<ByteStream> stream, Dispatcher& dispatcher)
      : Lane(std::move(stream), dispatcher.pool().shared_from_this(), dispatcher.limits()) {}

  void start(Dispatcher& dispatcher, const WorkerInfo& caller, int incarnation) {
    const auto self = std::static_pointer_cast<ServingLane>(shared_from_this());
    session_ = std::make_shared<Session>(dispatcher, caller, incarnation, self);
    try {
      poller().add(self);
    } catch (const Error&) {
      session_->close();
      throw;
    }
    dispatcher.add_session(session_);
  }

  void send_reply(std::uint64_t id, Reply&& reply, Urgency urgency) override {
    if (reply.error) {
      enqueue_failure(id, reply);
    } else if (reply.must_copy) {
      writer().enqueue({.kind = LaneEntry::Kind::reply, .id = id}, std::move(reply.payload));
    } else {
      enqueue_message({.kind = LaneEntry::Kind::reply, .id = id}, std::move(reply.payload));
    }
    write_queued(urgency);
  }

  bool queue_result(std::uint64_t id, Payload& result) override {
    writer().enqueue({.kind = LaneEntry::Kind::reply, .id = id}, std::move(result));
    return true;
  }

  bool is_batching() const override { return holds_a_partial_batch(); }
  void flush(Urgency urgency) override { write_queued(urgency); }

  bool send_early(std::uint64_t key, Payload&& result) override {
    writer().enqueue({.kind = LaneEntry::Kind::early, .id = key}, std::move(result));
    write_queued(Urgency::now);
    return true;
  }

  void withdraw_reply(std::uint64_t id) override {
    writer().withdraw(id);
    write_queued(Urgency::now);
  }

  bool is_full() const override { return writer().is_over_window(); }

  void grant_credit(SizeClass size_class, std::uint64_t bytes) override {
    writer().enqueue(
        {.kind = size_class == kSmallCalls ? LaneEntry::Kind::small_credit : LaneEntry::Kind::large_credit,
         .id = bytes});
    write_queued(Urgency::now);
  }

  void ask_to_close() override {
    if (writer().has_backlog()) return;
    writer().enqueue({.kind = LaneEntry::Kind::please_close});
    write_queued(Urgency::now);
  }

  void disconnect() override {
    write_queued(Urgency::now);
    shut(Error(ErrorCode::unavailable, "the lane was closed"));
  }

 private:
  void enqueue_failure(std::uint64_t id, const Reply& reply) {
    capnp::MallocMessageBuilder message(64);
    write_failure(message.initRoot<wire::Failure>(), *reply.error);
    const auto failure = static_cast<std::uint16_t>(static_cast<int>(reply.error->code()) + 1);
    writer().enqueue({.kind = LaneEntry::Kind::reply,
                      .took_no_credit = reply.took_no_credit,
                      .failure = failure,
                      .id = id},
                     Payload::copy_of(to_frame(message)));
  }

  void on_message(const LaneEntry& entry, Payload&& payload) override {
    switch (entry.kind) {
      case LaneEntry::Kind::call:
        return session_->receive(
            {entry.id, entry.function, entry.signature, deadline_in_nanoseconds(entry.timeout_nanoseconds)},
            std::move(payload));
      case LaneEntry::Kind::cancel:
        return session_->cancel_received(entry.id);
      case LaneEntry::Kind::abandon:
        return send_reply(entry.id, Reply::refusal(ErrorCode::cancelled, "it was withdrawn"), Urgency::now);
      default:
        throw Error(ErrorCode::unavailable, "the caller sent no call");
    }
  }

  void on_too_large(const LaneEntry& entry, const std::string& reason) override {
    send_reply(entry.id, Reply::refusal(ErrorCode::too_large, reason), Urgency::now);
  }

  void on_read_done() override {
    try {
      session_->dispatch();
    } catch (const std::bad_alloc&) {
      shut(Error(ErrorCode::unavailable, "there was no memory to queue a call"));
    }
  }

  void on_room() override { session_->release_held_back(); }
  void on_closed(const Error&) override { session_->close(); }

  std::shared_ptr<Session> session_;  // Set before any other thread knows the lane.
};

}  // namespace

void open_serving_lane(std::unique_ptr<ByteStream> stream, Dispatcher& dispatcher, const WorkerInfo& caller,
                       int incarnation) {
  std::make_shared<ServingLane>(std::move(stream), dispatcher)->start(dispatcher, caller, incarnation);
}

}  // namespace rollcall::detail
