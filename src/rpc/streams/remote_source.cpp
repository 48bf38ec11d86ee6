// The consumer's end of a stream between workers.
#include "base/fork.h"
#include "base/text.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/streams/protocol.h"
#include "rpc/streams/stream_reader.h"
#include "rpc/streams/timings.h"

namespace rollcall::detail {
namespace {

// The last reader of a stream, from which a draining worker judges whether the stream is still being
// consumed.
struct LastReader {
  // Whether it is a handler whose result is still wanted, or a handler or continuation that awaits an item.
  bool is_active() const {
    const std::shared_ptr<FutureState> state = pending.lock();
    if (state && !state->is_done() && (is_on_pool || state->has_continuation())) return true;
    const auto handled = std::static_pointer_cast<IncomingCall>(call.lock());
    return handled && !handled->has_finished() && !handled->is_unwanted();
  }

  bool is_on_pool = true;
  std::weak_ptr<FutureState> pending{};
  std::weak_ptr<TaskContext> call{};
};

class RemoteSource final : public StreamSource,
                           public OpenStream,
                           public std::enable_shared_from_this<RemoteSource> {
 public:
  RemoteSource(Callee producer, const std::shared_ptr<OutgoingCall>& opening)
      : link_(producer.link.shared_from_this()),
        incarnation_(producer.incarnation),
        id_(opening->header.id),
        function_(opening->name),
        last_reader_{.pending = opening} {}

  std::shared_ptr<FutureState> request() override {
    if (!std::exchange(has_pulled_, true)) pull();
    const MutexLock lock(mutex_);
    return pull_ && !pull_->is_done() ? pull_ : nullptr;
  }

  Batch take() override {
    MutexLock lock(mutex_);
    const std::shared_ptr<FutureState> answer = std::exchange(pull_, nullptr);
    if (stopped_ && (!answer || answer->error())) std::rethrow_exception(stopped_);
    lock.unlock();
    try {
      answer->throw_failure();
      Batch batch = Batch::from_result(std::move(*answer->encoded()));
      items_ += batch.count;
      if (batch.is_last) {
        end(false);
      } else {
        pull();
      }
      return batch;
    } catch (const Error& error) {
      end(true);
      throw as_failure_of_stream(error);
    }
  }

  void stop(std::exception_ptr reason, bool keeps_items) override {
    MutexLock lock(mutex_);
    if (!stopped_) stopped_ = std::move(reason);
    const std::shared_ptr<FutureState> unwanted = pull_;
    if (!keeps_items) pull_.reset();
    lock.unlock();
    if (unwanted) unwanted->cancel();
    end(true);
  }

  void note_read(bool by_pool, const std::shared_ptr<FutureState>& pending) override {
    reads_.store(reads_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    TaskContext* const call = TaskContext::current();
    if (!by_pool && !pending && is_draining_.load(std::memory_order_relaxed)) cancel_for_shutdown();
    // Most reads are by the same reader as the last, and so need no lock.
    if (std::exchange(noted_, {true, by_pool, call}) == std::tuple(true, by_pool, call) && !pending) return;
    LastReader reader{by_pool, pending, TaskContext::share_current()};
    const MutexLock lock(mutex_);
    last_reader_ = std::move(reader);
    ++reader_changes_;
  }

  Stats::OpenStream describe() override {
    const MutexLock lock(mutex_);
    return {function_, link_->rank(), false, pull_ && !pull_->is_done(), items_, coarse_now() - opened_};
  }

  void drain(Duration patience) override {
    if (!is_draining_.exchange(true)) check_later(patience, Clock::now(), Clock::duration(0));
  }

  void close() override { link_->pool()->streams().remove({link_.get(), id_}); }

 private:
  void pull() {
    MutexLock lock(mutex_);
    if (stopped_) return;
    lock.unlock();
    Activity::Unit unit(link_->pool()->activity());
    const std::shared_ptr<FutureState> call =
        link_->call(incarnation_, kPullFunction, pull_signature(),
                    encode_arguments<std::uint64_t>(false, id_), kNever, false, unit);
    call->observe();
    link_->pool()->poller().flush_delayed();
    lock.lock();
    if (!stopped_) {
      pull_ = call;
      return;
    }
    lock.unlock();
    call->cancel();
  }

  // From any thread, and under any lock but the pool's.
  void end(bool must_tell_producer) {
    if (has_ended_.exchange(true)) return;
    const std::shared_ptr<RemoteSource> self = shared_from_this();
    close();
    if (!must_tell_producer) return;
    post_to(*link_->pool(), [self] {
      // Without a connection the producer has stopped by itself.
      if (self->link_->is_connected())
        call_internal({*self->link_, self->incarnation_}, close_stream, self->id_);
    });
  }

  Error as_failure_of_stream(const Error& failed_pull) const {
    const std::string lead = concat(describe_worker(link_->name(), link_->rank()), " failed: ");
    std::string_view reason = failed_pull.what();
    if (const std::size_t found = reason.find(lead); found != std::string_view::npos)
      reason.remove_prefix(found + lead.size());
    return {failed_pull.code(), concat("the stream of ", quote(function_), " from worker ", lead, reason),
            link_->name(), function_, failed_pull.cause()};
  }

  void cancel_for_shutdown() {
    const Error reason(
        ErrorCode::cancelled,
        "it was cancelled, because this worker is shutting down and no handler or continuation "
        "was reading it");
    stop(std::make_exception_ptr(as_failure_of_stream(reason)), true);
  }

  // The check may drop the last reference to a user's value, so the timer thread cannot run it. Nor can the
  // pool, where it would look like the very work that shutdown() waits for.
  void check_later(Duration patience, TimePoint unread_since, Clock::duration pause) {
    link_->pool()->timers().schedule(
        Clock::now() + pause, [weak = weak_from_this(), patience, unread_since, reads = reads_.load()] {
          const std::shared_ptr<RemoteSource> self = weak.lock();
          if (!self || self->has_ended_) return;
          const TimePoint since = self->reads_ == reads ? unread_since : Clock::now();
          if (!run_in_background([self, patience, since] { self->check_if_consumed(patience, since); }))
            self->check_later(patience, since, kStreamDrainCheckInterval);
        });
  }

  // A continuation that is between two reads belongs to no call, so it shows only as some work of this
  // worker.
  void check_if_consumed(Duration patience, TimePoint unread_since) {
    const bool has_work = link_->pool()->activity().unfinished() != 0;
    MutexLock lock(mutex_);
    const LastReader reader = last_reader_;
    const std::uint64_t changes = reader_changes_;
    lock.unlock();
    const bool is_active = reader.is_active();
    lock.lock();
    const bool has_changed = reader_changes_ != changes;
    lock.unlock();
    if (is_active || has_changed) {
      unread_since = Clock::now();
    } else if (!reader.is_on_pool || !has_work || Clock::now() - unread_since > patience) {
      return cancel_for_shutdown();
    }
    check_later(patience, unread_since, kStreamDrainCheckInterval);
  }

  const std::shared_ptr<Link> link_;
  const int incarnation_;
  const std::uint64_t id_;
  const std::string function_;
  const TimePoint opened_ = coarse_now();
  std::atomic<std::uint64_t> items_{0};
  std::atomic<std::uint64_t> reads_{0};
  std::atomic<bool> is_draining_{false};
  std::atomic<bool> has_ended_{false};

  // The consumer's.
  bool has_pulled_ = false;
  std::tuple<bool, bool, const TaskContext*> noted_{};  // Whether a read has been noted, and whose it was.

  Mutex mutex_;  // No other lock is taken under it.
  std::shared_ptr<FutureState> pull_ ROLLCALL_GUARDED_BY(mutex_);
  std::exception_ptr stopped_ ROLLCALL_GUARDED_BY(mutex_);
  LastReader last_reader_ ROLLCALL_GUARDED_BY(mutex_);
  std::uint64_t reader_changes_ ROLLCALL_GUARDED_BY(mutex_) = 0;
};

// It goes with the result of the opening call, so the producer is stopped even if nobody takes that result.
struct OpenedStream final : PayloadReferences {
  explicit OpenedStream(std::shared_ptr<RemoteSource> source)
      : reader(std::make_shared<StreamReader>(std::move(source))) {}

  const std::shared_ptr<StreamReader> reader;
};

}  // namespace

std::shared_ptr<PayloadReferences> expect_stream(const Callee& producer,
                                                 const std::shared_ptr<OutgoingCall>& opening) {
  const auto source = std::make_shared<RemoteSource>(producer, opening);
  auto opened = std::make_shared<OpenedStream>(source);
  producer.link.pool()->streams().add({&producer.link, opening->header.id}, source);
  return opened;
}

std::shared_ptr<StreamReader> opened_stream(Reader& result) {
  const auto* const opened = dynamic_cast<const OpenedStream*>(result.payload().references().get());
  if (opened == nullptr) result.fail("a Stream can only be the whole result of a call");
  opened->reader->note_opened();
  return opened->reader;
}

}  // namespace rollcall::detail
