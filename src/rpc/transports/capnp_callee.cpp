#include <kj/debug.h>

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
    if (first < size) self->keep(self->downloads_, id, {std::move(reply.payload), first, {}});
  });
}

kj::Promise<CapnpCallee::Answer> CapnpCallee::dispatch(std::uint64_t id,
                                                       wire::Worker::CallParams::Reader params) {
  const ByteSpan last_piece = bytes_of(params.getArguments());
  std::optional<Transfer> earlier = take(uploads_, id);
  Transfer upload = earlier ? std::move(*earlier) : start_upload(last_piece.size());
  add_piece(upload, last_piece);
  std::optional<Reply>& refusal = upload.refusal;
  if (!refusal && (closed_ || upload.position != upload.payload.size() || waiting_.contains(id))) {
    refusal =
        Reply::failure(ErrorCode::invalid_argument, "its id is in use, or its arguments are incomplete");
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
  if (caller_.rank < 0 && credit_used_ >= window_bytes_) {
    upload.refusal = Reply::failure(
        ErrorCode::overloaded, "too many calls on this connection are unfinished, unanswered or not fetched");
  } else if (const auto reason =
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

void CapnpCallee::keep(Transfers& transfers, std::uint64_t id, Transfer&& transfer) {
  take(transfers, id);
  credit_used_ += credit_for(transfer.payload.size());
  transfers.emplace(id, std::move(transfer));
}

std::optional<CapnpCallee::Transfer> CapnpCallee::take(Transfers& transfers, std::uint64_t id) {
  auto taken = transfers.extract(id);
  if (!taken) return std::nullopt;
  credit_used_ -= credit_for(taken.mapped().payload.size());
  return std::move(taken.mapped());
}

void CapnpCallee::put(wire::Worker::PutParams::Reader params) {
  // A refusal is kept until its call comes, so even those must end somewhere.
  constexpr std::size_t kMostUploads = std::size_t{1} << 16;
  if (caller_.rank < 0 && uploads_.size() > kMostUploads) close();
  KJ_REQUIRE(!closed_, "this connection has too many unfinished calls, or has closed");
  const std::uint64_t id = params.getId();
  if (!uploads_.contains(id)) keep(uploads_, id, start_upload(params.getSize()));
  add_piece(uploads_.at(id), bytes_of(params.getPiece()));
}

void CapnpCallee::fetch(std::uint64_t id, wire::Worker::FetchResults::Builder results) {
  const auto found = downloads_.find(id);
  if (found == downloads_.end()) return;
  Transfer& download = found->second;
  const std::size_t count =
      std::min<std::size_t>(download.payload.size() - download.position, wire::PIECE_SIZE);
  download.payload.copy_to(start_of(results.initPiece(count)), download.position, count);
  download.position += count;
  if (download.position == download.payload.size()) take(downloads_, id);
}

void CapnpCallee::cancel(std::uint64_t id) {
  take(uploads_, id);
  take(downloads_, id);
  if (session_) session_->cancel(id);
}

void CapnpCallee::close() {
  closed_ = true;
  if (session_) session_->close();
  waiting_.clear();
}

}  // namespace rollcall::detail
