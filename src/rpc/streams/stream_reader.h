#pragma once

#include <rollcall/codec.h>
#include <rollcall/detail/stream_state.h>

#include <atomic>
#include <list>
#include <optional>

#include "base/mutex.h"
#include "rpc/streams/stream_source.h"

namespace rollcall::detail {

/// What the handles of a Stream share: it takes batches from a source, and decodes their items one by one.
/// Safe for any thread.
class StreamReader : public std::enable_shared_from_this<StreamReader> {
 public:
  explicit StreamReader(std::shared_ptr<StreamSource> source) : source_(std::move(source)) {}
  StreamReader(const StreamReader&) = delete;
  ~StreamReader();

  /// Blocks for the next item or the end. Throws the stream's failure.
  void read(PlaceForItem into);

  /// The same without blocking: it completes `state`, in which `into` lies.
  void read_later(const std::shared_ptr<LocalState>& state, PlaceForItem into);

  void cancel();

  /// Counts the thread that takes the stream out of a call's result as its first reader.
  void note_opened();

  /// For a stream that a handler has returned. The handles are of no use afterwards. Throws invalid_argument
  /// if it has another consumer.
  struct Rest {
    Batch unread;
    std::shared_ptr<StreamSource> source;
  };
  Rest hand_over();

 private:
  struct Waiter {
    std::weak_ptr<LocalState> state;
    PlaceForItem into;
    bool is_pool_thread;
  };

  void require_own_process() const;
  void read_through_future(PlaceForItem into);

  /// Takes a new batch if that is needed and possible. Returns what to wait for, or null if take_item() can
  /// answer.
  std::shared_ptr<FutureState> prepare_item() ROLLCALL_REQUIRES(mutex_);

  /// Returns the stream's failure, if that is what comes next.
  std::exception_ptr take_item(PlaceForItem into) ROLLCALL_REQUIRES(mutex_);

  /// Completes the waiters that it can, and arranges to be called again for the rest.
  void answer_waiters() ROLLCALL_REQUIRES(mutex_);

  const ProcessTag process_;
  std::shared_ptr<StreamSource> source_;  // Only the destructor changes it.
  std::atomic<bool> is_cancelled_{false};
  std::atomic<bool> is_handed_over_{false};

  Mutex mutex_;  // Codecs run under it, and so does a generator that is called directly. cancel() does not
                 // take it.
  Batch batch_ ROLLCALL_GUARDED_BY(mutex_);  // Its count is that of the unread items.
  std::optional<Reader> position_ ROLLCALL_GUARDED_BY(mutex_);
  std::exception_ptr failure_ ROLLCALL_GUARDED_BY(mutex_);
  std::list<Waiter> waiters_ ROLLCALL_GUARDED_BY(mutex_);
  std::weak_ptr<FutureState> watched_ ROLLCALL_GUARDED_BY(mutex_);  // answer_waiters() runs when it is done.
};

}  // namespace rollcall::detail
