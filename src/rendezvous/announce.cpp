#include "rendezvous/announce.h"

#include <condition_variable>

#include "base/mutex.h"
#include "base/retry.h"
#include "base/system.h"

namespace rollcall::detail {
namespace {

struct Announcement {
  Mutex mutex;
  bool started ROLLCALL_GUARDED_BY(mutex) = false;
  std::optional<std::string> offered ROLLCALL_GUARDED_BY(mutex);
  std::optional<std::string> result ROLLCALL_GUARDED_BY(mutex);
  std::optional<Error> failure ROLLCALL_GUARDED_BY(mutex);
  std::condition_variable_any finished;
};

// Never destroyed, as the exchange may still be blocked when the process exits.
Announcement& announcement() {
  static auto* const instance = new Announcement;
  return *instance;
}

void run_exchange(MasterSource source, const std::optional<std::string>& text) {
  std::optional<std::string> result;
  std::optional<Error> failure;
  try {
    result = source == MasterSource::pmi ? exchange_through_pmi(text) : exchange_through_pmix(text);
  } catch (const Error& error) {
    failure.emplace(ErrorCode::unavailable,
                    concat("cannot find rank 0 through the MPI launcher: ", error.what(),
                           "; give its address, as in: mpirun ... env ROLLCALL_MASTER=host:port PROGRAM"));
  }
  Announcement& state = announcement();
  const MutexLock lock(state.mutex);
  state.result = std::move(result);
  state.failure = std::move(failure);
  state.finished.notify_all();
}

}  // namespace

std::optional<std::string> past_announcement() {
  Announcement& state = announcement();
  const MutexLock lock(state.mutex);
  return state.offered;
}

std::string announce(MasterSource source, const std::optional<std::string>& text, TimePoint deadline,
                     const std::stop_token& stop) {
  Announcement& state = announcement();
  MutexLock lock(state.mutex);
  if (!state.started) {
    // The exchange can neither time out nor be cancelled, in either protocol. So another thread runs it.
    start_thread("rollcall-pmi", [source, text] { run_exchange(source, text); }).detach();
    state.started = true;
    state.offered = text;
  }
  Retry retry("every rank of the MPI launcher to start joining", deadline, stop);
  while (!state.finished.wait_until(lock, stop, retry.next_report(), [&]() ROLLCALL_REQUIRES(state.mutex) {
    return state.result || state.failure;
  })) {
    retry.check("");
  }
  if (state.failure) throw Error(*state.failure);
  return *state.result;
}

}  // namespace rollcall::detail
