#include "rpc/exec/open_streams.h"

namespace rollcall::detail {

void OpenStreams::add(Key key, const std::shared_ptr<OpenStream>& stream) {
  MutexLock lock(mutex_);
  streams_.emplace(key, stream);
  const bool is_closed = is_closed_;
  const Duration patience = patience_;
  lock.unlock();
  if (is_closed) return stream->close();
  if (patience > Duration(0)) stream->drain(patience);
}

void OpenStreams::remove(Key key) {
  decltype(streams_)::node_type removed;  // Destroyed after the lock is released.
  const MutexLock lock(mutex_);
  removed = streams_.extract(key);
}

std::shared_ptr<OpenStream> OpenStreams::find(Key key) {
  const MutexLock lock(mutex_);
  const auto found = streams_.find(key);
  return found != streams_.end() ? found->second : nullptr;
}

bool OpenStreams::any_on(const void* connection) {
  const MutexLock lock(mutex_);
  const auto first = streams_.lower_bound({connection, 0});
  return first != streams_.end() && first->first.first == connection;
}

std::vector<std::shared_ptr<OpenStream>> OpenStreams::list(const void* connection) {
  std::vector<std::shared_ptr<OpenStream>> listed;
  const MutexLock lock(mutex_);
  for (const auto& [key, stream] : streams_) {
    if (connection == nullptr || key.first == connection) listed.push_back(stream);
  }
  return listed;
}

void OpenStreams::drain(Duration patience) {
  MutexLock lock(mutex_);
  patience_ = patience;
  lock.unlock();
  for (const std::shared_ptr<OpenStream>& stream : list()) stream->drain(patience);
}

void OpenStreams::close_all() {
  MutexLock lock(mutex_);
  is_closed_ = true;
  lock.unlock();
  for (const std::shared_ptr<OpenStream>& stream : list()) stream->close();
}

}  // namespace rollcall::detail
