#pragma once

#include <rollcall/stats.h>

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "base/mutex.h"

namespace rollcall::detail {

/// One end of a Stream between workers, as far as the rest of the worker deals with it. src/rpc/streams has
/// both kinds, and only programs that use streams link that. No member blocks or runs user code.
class OpenStream {
 public:
  virtual ~OpenStream() = default;

  virtual Stats::OpenStream describe() = 0;

  /// For a consumer: from now on, cancels itself if no handler or continuation consumes it. One that may be
  /// consuming it has `patience` between two items.
  virtual void drain(Duration /*patience*/) {}

  /// For a producer whose worker is in leave(): produces no more, and ends once the consumer has the rest.
  virtual void stop_producing() {}

  /// Ends it at once, and takes it off the list.
  virtual void close() = 0;
};

/// The ends of streams that one worker has. Safe for any thread; no other lock is taken under its own.
class OpenStreams {
 public:
  /// The Link or Session that carries a stream, and the id of the call that opened it.
  using Key = std::pair<const void*, std::uint64_t>;

  /// A stream that comes after drain() or close_all() gets the same treatment.
  void add(Key key, const std::shared_ptr<OpenStream>& stream);
  void remove(Key key);
  std::shared_ptr<OpenStream> find(Key key);
  bool any_on(const void* connection);

  /// All, or those on one connection.
  std::vector<std::shared_ptr<OpenStream>> list(const void* connection = nullptr);

  void drain(Duration patience);
  void close_all();

 private:
  Mutex mutex_;
  std::map<Key, std::shared_ptr<OpenStream>> streams_ ROLLCALL_GUARDED_BY(mutex_);
  Duration patience_ ROLLCALL_GUARDED_BY(mutex_){};  // Zero until drain().
  bool is_closed_ ROLLCALL_GUARDED_BY(mutex_) = false;
};

}  // namespace rollcall::detail
