#include <kj/debug.h>

#include <algorithm>

#include "net/message.h"
#include "rpc/transports/capnp_transport.h"
#include "rpc/transports/timings.h"

namespace rollcall::detail {

class CapnpCallee::Sink final : public ReplySink {
 public:
  Sink(std::shared_ptr<Loop> loop, std::weak_ptr<CapnpCallee> callee, std::uint64_t window)
      : loop_(std::move(loop)), callee_(std::move(callee)), window_(window) {}

  void send_reply(std::uint64_t id, Reply&& reply, Urgency) override {
    reply.payload.flatten_if_small();
    posted_bytes += reply.payload.size();
    on_loop([id, reply = std::make_shared<Reply>(std::move(reply))](CapnpCallee& callee) {
      callee.answer(id, reply);
    });
  }

  bool is_full() const override { return posted_bytes + bytes_on_loop > window_; }

  void grant_credit(SizeClass size_class, std::uint64_t bytes) override {
    CreditUpdate update;
    update.credit[size_class] = bytes;
    on_loop([update](CapnpCallee& callee) { callee.add_update(update); });
  }

  void ask_to_close() override {
    on_loop([](CapnpCallee& callee) { callee.add_update({.please_close = true}); });
  }

  // The unsent results that the loop has not taken yet, and those that it has.
  std::atomic<std::uint64_t> posted_bytes{0};
  std::atomic<std::uint64_t> bytes_on_loop{0};

 private:
  template <class Action>
  void on_loop(Action action) {
    loop_->post([callee = callee_, action = std::move(action)] {
      if (const auto alive = callee.lock()) action(*alive);
    });
  }

  const std::shared_ptr<Loop> loop_;
  const std::weak_ptr<CapnpCallee> callee_;
  const std::uint64_t window_;
};

CapnpCallee::CapnpCallee(std::shared_ptr<Loop> loop, RpcConnection& connection, Dispatcher& dispatcher,
                         WorkerInfo caller, int incarnation)
    : loop_(std::move(loop)),
      connection_(connection),
      dispatcher_(dispatcher),
      caller_(std::move(caller)),
      caller_incarnation_(incarnation) {}

Session& CapnpCallee::session() {
  if (!session_) {
    sink_ = std::make_shared<Sink>(loop_, weak_from_this(), dispatcher_.limits().window_bytes);
    session_ = std::make_shared<Session>(dispatcher_, caller_, caller_incarnation_, sink_);
    dispatcher_.add_session(session_);
  }
  return *session_;
}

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
    results.setTookNoCredit(reply.took_no_credit);
    if (reply.error) return write_failure(results.initFailure(), *reply.error);
    results.setResultSize(size);
    reply.payload.copy_to(start_of(results.initResult(first)), 0, first);
    if (first < size) self->add_transfer(self->downloads_, id, {std::move(reply.payload), first, {}});
    self->measure_unsent(first);
    self->sink_->posted_bytes -= size;
    if (!self->sink_->is_full()) self->session_->release_held_back();
  });
}

kj::Promise<CapnpCallee::Answer> CapnpCallee::dispatch(std::uint64_t id,
                                                       wire::Worker::CallParams::Reader params) {
  const ByteSpan last_piece = bytes_of(params.getArguments());
  std::optional<Transfer> earlier = take_transfer(uploads_, id);
  Transfer upload = earlier ? std::move(*earlier) : start_upload(last_piece.size());
  add_piece(upload, last_piece);
  std::optional<Reply>& refusal = upload.refusal;
  if (!refusal && (closed_ || upload.position != upload.payload.size() || waiting_.contains(id))) {
    refusal =
        Reply::refusal(ErrorCode::invalid_argument, "its id is in use, or its arguments are incomplete");
  }
  if (refusal) return std::make_shared<Reply>(std::move(*refusal));
  auto answer = kj::newPromiseAndFulfiller<Answer>();
  const std::uint64_t credit = credit_for(upload.payload.size());
  credit_used_ += credit;
  waiting_.emplace(id, Waiting{kj::mv(answer.fulfiller), credit});
  const TimePoint deadline = deadline_in_nanoseconds(params.getTimeoutNanoseconds());
  session().receive(
      {id, hash_text(as_view(params.getFunction())), hash_text(as_view(params.getSignature())), deadline},
      std::move(upload.payload));
  session_->dispatch();
  if (caller_.rank >= 0 || deadline == kNever) return kj::mv(answer.promise);
  // A worker cancels its own call when the time is up. Another client need not.
  return answer.promise.exclusiveJoin(
      loop_->sleep(timeout_until(deadline)).then([session = session_, id]() -> kj::Promise<Answer> {
        session->cancel(id);
        return kj::NEVER_DONE;
      }));
}

void CapnpCallee::answer(std::uint64_t id, Answer reply) {
  auto waiting = waiting_.extract(id);
  if (!waiting) return;
  credit_used_ -= waiting.mapped().credit;
  waiting.mapped().answer->fulfill(std::move(reply));
}

kj::Promise<void> CapnpCallee::credit(
    capnp::CallContext<wire::Worker::CreditParams, wire::Worker::CreditResults> context) {
  if (!update_) {
    auto awaited = kj::newPromiseAndFulfiller<void>();
    update_awaited_ = kj::mv(awaited.fulfiller);
    return awaited.promise.then([self = shared_from_this(), context] { return self->credit(context); });
  }
  auto results = context.getResults();
  results.setSmall(update_->credit[kSmallCalls]);
  results.setLarge(update_->credit[kLargeCalls]);
  results.setPleaseClose(update_->please_close);
  update_.reset();
  return kj::READY_NOW;
}

void CapnpCallee::add_update(const CreditUpdate& update) {
  CreditUpdate& all = update_ ? *update_ : update_.emplace(CreditUpdate{});
  for (const SizeClass size_class : kSizeClasses) all.credit[size_class] += update.credit[size_class];
  all.please_close = all.please_close || update.please_close;
  if (update_awaited_.get() != nullptr) update_awaited_->fulfill();
}

// Cap'n Proto does not say when its queue has shrunk, so this polls while the queue is long.
void CapnpCallee::measure_unsent(std::size_t being_queued) {
  if (closed_ || !sink_) return;
  const std::uint64_t queued = connection_.unsent_bytes() + being_queued;
  sink_->bytes_on_loop = download_bytes_ + queued;
  if (!sink_->is_full()) session_->release_held_back();
  if (queued == 0 || download_bytes_ + queued <= dispatcher_.limits().window_bytes / 2) return;
  if (std::exchange(measures_again_, true)) return;
  loop_->spawn(loop_->sleep(kCapnpQueuePollInterval).then([self = shared_from_this()] {
    self->measures_again_ = false;
    self->measure_unsent();
  }));
}

CapnpCallee::Transfer CapnpCallee::start_upload(std::uint64_t size) {
  Transfer upload;
  const CallLimits& limits = dispatcher_.limits();
  if (caller_.rank < 0 && credit_used_ >= limits.window_bytes) {
    upload.refusal = Reply::refusal(
        ErrorCode::overloaded, "too many calls on this connection are unfinished, unanswered or not fetched");
  } else if (caller_.rank < 0 && !session().has_credit(size_class_of(size))) {
    upload.refusal = Reply::refusal(ErrorCode::overloaded, "too many calls wait for that worker's handlers");
  } else if (const auto reason = reserve_payload(upload.payload, "the arguments", size, limits.call_bytes)) {
    upload.refusal = Reply::refusal(ErrorCode::too_large, *reason);
  }
  return upload;
}

void CapnpCallee::add_piece(Transfer& upload, ByteSpan piece) {
  if (upload.refusal) return;
  if (piece.size() > upload.payload.size() - upload.position) {
    upload.refusal =
        Reply::refusal(ErrorCode::invalid_argument, "its arguments are longer than was announced");
    return;
  }
  std::copy(piece.begin(), piece.end(), upload.payload.bytes().data() + upload.position);
  upload.position += piece.size();
}

void CapnpCallee::add_transfer(Transfers& transfers, std::uint64_t id, Transfer&& transfer) {
  take_transfer(transfers, id);
  credit_used_ += credit_for(transfer.payload.size());
  if (&transfers == &downloads_) download_bytes_ += transfer.payload.size();
  transfers.emplace(id, std::move(transfer));
}

std::optional<CapnpCallee::Transfer> CapnpCallee::take_transfer(Transfers& transfers, std::uint64_t id) {
  auto taken = transfers.extract(id);
  if (!taken) return std::nullopt;
  credit_used_ -= credit_for(taken.mapped().payload.size());
  if (&transfers == &downloads_) download_bytes_ -= taken.mapped().payload.size();
  return std::move(taken.mapped());
}

void CapnpCallee::put(wire::Worker::PutParams::Reader params) {
  // Even a refused upload is remembered until its call comes, so their number needs a limit.
  constexpr std::size_t kMostUploads = std::size_t{1} << 16;
  if (caller_.rank < 0 && uploads_.size() > kMostUploads) close();
  KJ_REQUIRE(!closed_, "this connection has too many unfinished calls, or has closed");
  const std::uint64_t id = params.getId();
  if (!uploads_.contains(id)) add_transfer(uploads_, id, start_upload(params.getSize()));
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
  if (download.position == download.payload.size()) take_transfer(downloads_, id);
  measure_unsent(count);
}

void CapnpCallee::cancel(std::uint64_t id) {
  take_transfer(uploads_, id);
  take_transfer(downloads_, id);
  if (session_) session_->cancel(id);
  measure_unsent();
}

void CapnpCallee::close() {
  closed_ = true;
  if (session_) session_->close();
  waiting_.clear();
  update_awaited_ = nullptr;
}

}  // namespace rollcall::detail
