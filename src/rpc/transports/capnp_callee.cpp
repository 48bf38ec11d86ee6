#include <algorithm>

#include "net/message.h"
#include "rpc/transports/capnp_transport.h"

namespace rollcall::detail {

class CapnpCallee::Sink final : public ReplySink {
 public:
  Sink(std::shared_ptr<Loop> loop, std::weak_ptr<CapnpCallee> callee)
      : loop_(std::move(loop)), callee_(std::move(callee)) {}

  void send_reply(std::uint64_t id, Reply&& reply, Urgency) override {
    loop_->post([callee = callee_, id, reply = std::make_shared<Reply>(std::move(reply))] {
      if (const auto alive = callee.lock()) alive->answer(id, reply);
    });
  }

 private:
  const std::shared_ptr<Loop> loop_;
  const std::weak_ptr<CapnpCallee> callee_;
};

CapnpCallee::CapnpCallee(std::shared_ptr<Loop> loop, Dispatcher& dispatcher, WorkerInfo caller,
                         std::uint64_t window_bytes)
    : loop_(std::move(loop)),
      dispatcher_(dispatcher),
      caller_(std::move(caller)),
      window_bytes_(window_bytes) {}

kj::Promise<void> CapnpCallee::call(
    capnp::CallContext<wire::Worker::CallParams, wire::Worker::CallResults> context) {
  const auto params = context.getParams();
  const std::uint64_t id = params.getId() != 0 ? params.getId() : ++last_picked_id_;
  kj::Promise<Answer> answered = dispatch(id, params);
  context.releaseParams();
  return answered.then([self = shared_from_this(), context, id](const Answer& answer) mutable {
    Reply& reply = *answer;
    const std::size_t size = reply.payload.size();
    const std::size_t first = std::min<std::size_t>(size, wire::PIECE_SIZE);
    auto results = context.getResults(capnp::MessageSize{first / sizeof(capnp::word) + 16, 0});
    results.setId(id);
    if (reply.error)
      return write_failure(results.initFailure(), Error(*reply.error, std::string(reply.payload.text())));
    results.setResultSize(size);
    reply.payload.copy_to(start_of(results.initResult(first)), 0, first);
    if (first < size) self->downloads_[id] = {std::move(reply.payload), first, {}};
  });
}

kj::Promise<CapnpCallee::Answer> CapnpCallee::dispatch(std::uint64_t id,
                                                       wire::Worker::CallParams::Reader params) {
  const ByteSpan last_piece = bytes_of(params.getArguments());
  auto earlier = uploads_.extract(id);
  Transfer upload = earlier ? std::move(earlier.mapped()) : start_upload(last_piece.size());
  add_piece(upload, last_piece);
  std::optional<Reply>& refusal = upload.refusal;
  if (!refusal && (closed_ || upload.position != upload.payload.size() || waiting_.contains(id))) {
    refusal =
        Reply::failure(ErrorCode::invalid_argument, "its id is in use, or its arguments are incomplete");
  }
  if (!refusal && caller_.rank < 0 && credit_used_ >= window_bytes_) {
    refusal = Reply::failure(ErrorCode::overloaded, "too many calls on this connection are unanswered");
  }
  if (refusal) return std::make_shared<Reply>(std::move(*refusal));
  if (!session_) {
    session_ =
        std::make_shared<Session>(dispatcher_, caller_, std::make_shared<Sink>(loop_, weak_from_this()));
    dispatcher_.add_session(session_);
  }
  auto answer = kj::newPromiseAndFulfiller<Answer>();
  const std::uint64_t credit = credit_for(upload.payload.size());
  credit_used_ += credit;
  waiting_.emplace(id, Waiting{kj::mv(answer.fulfiller), credit});
  session_->receive({id, hash_text(as_view(params.getFunction())), hash_text(as_view(params.getSignature())),
                     deadline_in_nanoseconds(params.getTimeoutNanoseconds())},
                    std::move(upload.payload));
  session_->dispatch();
  return kj::mv(answer.promise);
}

void CapnpCallee::answer(std::uint64_t id, Answer reply) {
  auto waiting = waiting_.extract(id);
  if (!waiting) return;
  credit_used_ -= waiting.mapped().credit;
  waiting.mapped().answer->fulfill(std::move(reply));
}

CapnpCallee::Transfer CapnpCallee::start_upload(std::uint64_t size) const {
  Transfer upload;
  if (const auto reason =
          reserve_payload(upload.payload, "the arguments", size, dispatcher_.max_call_bytes())) {
    upload.refusal = Reply::failure(ErrorCode::too_large, *reason);
  }
  return upload;
}

void CapnpCallee::add_piece(Transfer& upload, ByteSpan piece) {
  if (upload.refusal) return;
  if (piece.size() > upload.payload.size() - upload.position) {
    upload.refusal =
        Reply::failure(ErrorCode::invalid_argument, "its arguments are longer than was announced");
    return;
  }
  std::copy(piece.begin(), piece.end(), upload.payload.bytes().data() + upload.position);
  upload.position += piece.size();
}

void CapnpCallee::put(wire::Worker::PutParams::Reader params) {
  const auto [upload, is_new] = uploads_.try_emplace(params.getId());
  if (is_new) upload->second = start_upload(params.getSize());
  add_piece(upload->second, bytes_of(params.getPiece()));
}

void CapnpCallee::fetch(std::uint64_t id, wire::Worker::FetchResults::Builder results) {
  const auto found = downloads_.find(id);
  if (found == downloads_.end()) return;
  Transfer& download = found->second;
  const std::size_t count =
      std::min<std::size_t>(download.payload.size() - download.position, wire::PIECE_SIZE);
  download.payload.copy_to(start_of(results.initPiece(count)), download.position, count);
  download.position += count;
  if (download.position == download.payload.size()) downloads_.erase(found);
}

void CapnpCallee::cancel(std::uint64_t id) {
  uploads_.erase(id);
  downloads_.erase(id);
  if (session_) session_->cancel(id);
}

void CapnpCallee::close() {
  closed_ = true;
  if (session_) session_->close();
  waiting_.clear();
}

}  // namespace rollcall::detail
