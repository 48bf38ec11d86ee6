#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "rpc/objects/references.h"
#include "rpc/threads/pool.h"

namespace rollcall::detail {

/// An object on its owner, and the calls that wait for their turn on it. They hold no thread meanwhile. Safe
/// for any thread. Dropping the last pointer to it runs user code.
class HostedObject : public std::enable_shared_from_this<HostedObject> {
 public:
  HostedObject(std::uint64_t id, const ClassNames& type, std::shared_ptr<Pool> pool)
      : id_(id), type_(type), pool_(std::move(pool)) {}

  const ClassNames& type() const { return type_; }

  /// Before any call.
  void set_value(std::shared_ptr<void> value);

  /// Handler::run() for the current call: at once if it is its turn, and otherwise later. Throws a Refusal if
  /// its caller has given the turn up.
  std::unique_ptr<DeferredResult> call(const Turn& turn, int caller, Handler& method, Reader& arguments,
                                       Payload& result);

  /// Does not wait for that call, unless it has come already.
  void skip(const Turn& turn, int caller);

  /// Forgets the streams of one hold or one worker, and refuses the calls in them that wait for earlier ones.
  void end_streams_of_hold(std::uint64_t hold);
  void end_streams_of_caller(int rank);

  /// Destroys the value now. No method may be running, or start afterwards.
  void destroy();

  static bool runs_on_this_thread(std::uint64_t id);

 private:
  class Pending;
  class Result;
  using Lock = std::unique_lock<std::mutex>;

  struct Stream {
    int caller = 0;
    std::uint64_t next = 0;
    std::map<std::uint64_t, std::shared_ptr<Pending>> early;  // By number. Null for one that is skipped.
  };
  using Streams = std::map<std::pair<std::uint64_t, std::uint64_t>, Stream>;  // By hold, then stream.

  std::unique_ptr<DeferredResult> run_method(Handler& method, Reader& arguments, Payload& result);
  void run_next();
  void end_turn();
  template <class Predicate>
  void end_streams(Predicate is_meant);

  // These need the lock.
  Stream& stream_of(const Turn& turn, int caller);
  void advance(Stream& stream);
  void start_next();

  const std::uint64_t id_;
  const ClassNames& type_;
  const std::shared_ptr<Pool> pool_;

  std::mutex mutex_;  // Guards the rest. The pool's lock is taken under it.
  Streams streams_;
  std::deque<std::shared_ptr<Pending>> ready_;
  bool busy_ = false;  // Whoever sets it may use the value without the lock.
  std::shared_ptr<void> value_;
};

}  // namespace rollcall::detail
