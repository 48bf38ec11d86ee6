// The producer's end of a stream between workers.
#include <algorithm>

#include "base/text.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/streams/protocol.h"
#include "rpc/streams/stream_reader.h"

namespace rollcall::detail {
namespace {

Refusal producer_has_left(const WorkerInfo& self) {
  return {ErrorCode::worker_lost,
          concat("worker ", describe_worker(self.name, self.rank), " has left the job"), self.name};
}

void cancel_read(FutureState& read) {
  read.observe();
  read.cancel();
}

class ServedStream final : public OpenStream, public std::enable_shared_from_this<ServedStream> {
 public:
  ServedStream(IncomingCall& call, StreamReader::Rest rest)
      : session_(call.session().shared_from_this()),
        id_(call.header().id),
        function_(call.lease().entry->name),
        source_(std::move(rest.source)),
        unsent_(std::move(rest.unread)) {}

  void start(const std::shared_ptr<IncomingCall>& call) {
    {
      const MutexLock lock(mutex_);
      call_ = call;
    }
    dispatcher().pool().streams().add({session_.get(), id_}, shared_from_this());
    call->note_stream_start();
    if (session_->is_closed()) close();
    source_->serve(call, std::min(Batch::kMostBytes, dispatcher().limits().call_bytes / 2));
    if (dispatcher().stage() == Dispatcher::Stage::withdrawing) stop_producing();
  }

  /// As StreamSource::request().
  std::shared_ptr<FutureState> request() {
    const MutexLock lock(mutex_);
    if (!call_ || has_unsent()) return nullptr;
    const TaskContext::Entered entered(call_.get());
    source_->note_read(true, nullptr);
    is_awaited_ = true;
    return source_->request();
  }

  /// The answer to a pull. Throws a Refusal.
  Payload take() {
    const MutexLock lock(mutex_);
    is_awaited_ = false;
    if (!call_) throw Refusal(ErrorCode::cancelled, "it was cancelled");
    Batch batch = has_unsent() ? std::exchange(unsent_, {}) : take_from_source();
    // An item that is too large must not take those before it along.
    if (batch.bytes.size() + Batch::kTrailerSize > dispatcher().limits().call_bytes && batch.count > 1 &&
        batch.start_of_last_item != 0) {
      unsent_ = batch.split_off_last();
    }
    items_ += batch.count;
    if (batch.is_last) close();
    return std::move(batch).to_result();
  }

  /// False if the stream has been stopped already.
  bool add_read(const std::shared_ptr<FutureState>& read) {
    const MutexLock lock(reads_mutex_);
    std::erase_if(reads_, [](const std::weak_ptr<FutureState>& entry) { return entry.expired(); });
    reads_.push_back(read);
    return !is_stopped_;
  }

  Stats::OpenStream describe() override {
    return {function_, session_->caller().rank, true, is_awaited_, items_, coarse_now() - opened_};
  }

  void stop_producing() override {
    post_to(dispatcher().pool(), [self = shared_from_this()] {
      self->stop_source(std::make_exception_ptr(producer_has_left(self->dispatcher().self())), true);
    });
  }

  void close() override {
    if (is_closed_.exchange(true)) return;
    Pool& pool = dispatcher().pool();
    std::shared_ptr<ServedStream> self = shared_from_this();
    pool.streams().remove({session_.get(), id_});
    Pool::post_anywhere(pool.shared_from_this(), make_task([self = std::move(self)] { self->release(); }));
  }

 private:
  Dispatcher& dispatcher() const { return session_->dispatcher(); }
  bool has_unsent() const ROLLCALL_REQUIRES(mutex_) { return unsent_.count != 0 || unsent_.is_last; }

  Batch take_from_source() ROLLCALL_REQUIRES(mutex_) {
    try {
      return source_->take();
    } catch (const Refusal&) {
      close();
      throw;
    } catch (const std::exception& error) {
      throw fail(error.what(), dynamic_cast<const Error*>(&error));
    } catch (...) {
      throw fail("something that is not a std::exception", nullptr);
    }
  }

  Refusal fail(std::string_view what, const Error* cause) ROLLCALL_REQUIRES(mutex_) {
    call_->note_stream_failure();
    close();
    return {ErrorCode::remote_exception, concat("its producer failed: ", what), "", "", cause};
  }

  void release() {
    MutexLock lock(mutex_);
    const std::shared_ptr<IncomingCall> call = std::move(call_);
    const Batch dropped = std::move(unsent_);
    lock.unlock();
    call->cancel();
    stop_source(std::make_exception_ptr(Error(ErrorCode::cancelled, "the stream was cancelled")), false);
  }

  void stop_source(std::exception_ptr reason, bool keeps_items) {
    source_->stop(std::move(reason), keeps_items);
    MutexLock lock(reads_mutex_);
    is_stopped_ = true;
    const std::vector<std::weak_ptr<FutureState>> reads = std::exchange(reads_, {});
    lock.unlock();
    for (const std::weak_ptr<FutureState>& entry : reads) {
      if (const std::shared_ptr<FutureState> read = entry.lock()) cancel_read(*read);
    }
  }

  const std::shared_ptr<Session> session_;
  const std::uint64_t id_;
  const std::string function_;
  const std::shared_ptr<StreamSource> source_;
  const TimePoint opened_ = coarse_now();
  std::atomic<std::uint64_t> items_{0};
  std::atomic<bool> is_awaited_{false};
  std::atomic<bool> is_closed_{false};

  Mutex mutex_;                                                     // The source's lock is taken under it.
  std::shared_ptr<IncomingCall> call_ ROLLCALL_GUARDED_BY(mutex_);  // Null once the stream has ended.
  Batch unsent_ ROLLCALL_GUARDED_BY(mutex_);                        // It goes before the source's next.

  Mutex reads_mutex_;  // No other lock is taken under it.
  std::vector<std::weak_ptr<FutureState>> reads_
      ROLLCALL_GUARDED_BY(reads_mutex_);  // The producer's, of other streams.
  bool is_stopped_ ROLLCALL_GUARDED_BY(reads_mutex_) = false;
};

// For a handler: its caller's stream, or null.
std::shared_ptr<ServedStream> find_served_stream(std::uint64_t id) {
  const Session& session = IncomingCall::current()->session();
  return std::static_pointer_cast<ServedStream>(session.dispatcher().pool().streams().find({&session, id}));
}

class PullHandler final : public Handler {
 public:
  PullHandler() : Handler(pull_signature()) {}

  std::unique_ptr<DeferredResult> run(Reader& arguments, Payload& result) override {
    std::shared_ptr<ServedStream> stream = find_served_stream(arguments.read<std::uint64_t>());
    if (!stream) refuse_unknown_stream();
    if (std::shared_ptr<FutureState> arrival = stream->request())
      return std::make_unique<NextBatch>(std::move(stream), std::move(arrival));
    result = stream->take();
    return nullptr;
  }

 private:
  struct NextBatch final : DeferredResult {
    NextBatch(std::shared_ptr<ServedStream> of, std::shared_ptr<FutureState> awaited)
        : stream(std::move(of)), arrival(std::move(awaited)) {}
    FutureState& state() const override { return *arrival; }
    Payload encode(IncomingCall&) const override { return stream->take(); }

    const std::shared_ptr<ServedStream> stream;
    const std::shared_ptr<FutureState> arrival;
  };

  [[noreturn]] static void refuse_unknown_stream() {
    const Dispatcher& dispatcher = IncomingCall::current()->session().dispatcher();
    if (dispatcher.stage() >= Dispatcher::Stage::withdrawing) throw producer_has_left(dispatcher.self());
    throw Refusal(ErrorCode::unavailable, "the connection that it was opened on has broken");
  }
};

[[maybe_unused]] const bool kPullIsRegistered = [] {
  add_registration(kPullFunction.text, reinterpret_cast<FunctionAddress>(&pull_signature),
                   std::make_shared<PullHandler>());
  return true;
}();

}  // namespace

void close_stream(std::uint64_t id) {
  if (const std::shared_ptr<ServedStream> stream = find_served_stream(id)) stream->close();
}
ROLLCALL_REGISTER_AS("rollcall.stream.close", close_stream);

bool is_producing_stream() {
  const IncomingCall* const call = IncomingCall::current();
  return call != nullptr && call->has_stream();
}

void cancel_with_own_stream(const std::shared_ptr<FutureState>& read) {
  if (!is_producing_stream()) return;
  const std::shared_ptr<ServedStream> own = find_served_stream(IncomingCall::current()->header().id);
  if (!own || !own->add_read(read)) cancel_read(*read);
}

void serve_stream(StreamReader& reader, IncomingCall& call) {
  if (call.session().caller().rank < 0)
    throw Refusal(ErrorCode::invalid_argument, "only the job's own workers can read a stream");
  const auto stream = std::make_shared<ServedStream>(call, reader.hand_over());
  stream->start(call.keep_for_stream());
}

}  // namespace rollcall::detail
