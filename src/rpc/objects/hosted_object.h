#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <utility>

#include "base/mutex.h"
#include "rpc/calls/incoming_call.h"
#include "rpc/exec/pool.h"
#include "rpc/objects/object_proxy.h"

namespace rollcall::detail {

/// An object on its owner, and the calls that wait for their turn on it. They hold no thread meanwhile. Safe
/// for any thread. Dropping the last pointer to it runs user code.
class HostedObject : public std::enable_shared_from_this<HostedObject> {
 public:
  HostedObject(std::uint64_t id, const ClassNames& type, std::shared_ptr<Pool> pool)
      : id_(id), type_(type), pool_(std::move(pool)) {}

  ~HostedObject();

  const std::string& type_name() const;

  /// Before any call.
  void set_value(std::shared_ptr<void> value);
  std::shared_ptr<void> value();

  /// Starts a call in its turn: on this thread if that is now, and otherwise later on the pool. It refuses
  /// one whose caller has given the turn up.
  void enqueue(const StreamPosition& position, std::shared_ptr<IncomingCall> call);

  /// Handler::run() on the object whose turn this thread has. Throws a Refusal if it has none.
  static std::unique_ptr<DeferredResult> run_method(Handler& method, Reader& arguments, Payload& result);

  /// Stops waiting for a call that has failed on its caller. If it has arrived all the same, it still runs.
  void skip(const StreamPosition& position, ProcessId caller);

  /// Forgets the streams of one hold or one worker, and refuses the calls in them that wait for earlier ones.
  void end_streams_of_hold(std::uint64_t hold);
  void end_streams_of_caller(ProcessId process);

  static bool runs_on_this_thread(std::uint64_t id);

 private:
  class Result;
  using Lock = std::unique_lock<std::mutex>;
  using Call = std::shared_ptr<IncomingCall>;

  struct Stream {
    ProcessId caller;
    std::uint64_t next = 0;
    std::map<std::uint64_t, Call> early;  // Those ahead of `next`, by number. Null for a skipped one.
  };
  using Streams = std::map<std::pair<std::uint64_t, std::uint64_t>, Stream>;  // By hold, then stream.

  void run_next(Lock& lock) ROLLCALL_REQUIRES(mutex_);  ///< It releases the lock while the method runs.
  void sweep_cancelled(Lock& lock) ROLLCALL_REQUIRES(mutex_);  ///< It releases the lock.

  void resume_calls_of(const Session* session);
  template <class Predicate>
  void end_streams(Predicate is_meant);

  Stream& stream_of(const StreamPosition& position, ProcessId caller) ROLLCALL_REQUIRES(mutex_);
  void advance(Stream& stream) ROLLCALL_REQUIRES(mutex_);
  void start_next() ROLLCALL_REQUIRES(mutex_);
  Call take_next() ROLLCALL_REQUIRES(mutex_);

  const std::uint64_t id_;
  const ClassNames& type_;
  const std::shared_ptr<Pool> pool_;

  Mutex mutex_;  // The pool's and the sessions' locks are taken under it.
  Streams streams_ ROLLCALL_GUARDED_BY(mutex_);
  std::deque<Call> ready_ ROLLCALL_GUARDED_BY(mutex_);  // The calls whose turn has come, in order.
  std::size_t size_when_swept_ ROLLCALL_GUARDED_BY(mutex_) = 0;

  // Calls whose turn has come, but whose caller is slow to read its replies. Other callers' calls pass them.
  std::map<const Session*, std::deque<Call>> held_back_ ROLLCALL_GUARDED_BY(mutex_);

  bool busy_ ROLLCALL_GUARDED_BY(mutex_) = false;  // A method is running, or a task to run one is posted.

  // Set once, under the lock. The thread that has set busy_ uses it without.
  std::shared_ptr<void> value_;
};

}  // namespace rollcall::detail
