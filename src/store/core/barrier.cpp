#include <rollcall/store.h>

#include "base/clock.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/wait.h"
#include "store/core/timings.h"

namespace rollcall {
namespace {

using detail::concat;

// One rank's call of a barrier. All its state is in the store, under "barrier/<name>/":
//
//   size                          the world size, as rank 0 has it
//   <size>/passed/<rank>          how many rounds the rank has passed, which is the number of its next
//   <size>/<round>/arrived/<rank>
//   <size>/<round>/left/<rank>    the rank is out of the call, having passed or given up
//   <size>/<round>/open
//
// Rank 0 deletes a round's keys once all have arrived at the next.
class BarrierCall {
 public:
  BarrierCall(Store& store, std::string name, int rank, int world_size, Duration timeout,
              std::stop_token stop)
      : store_(store),
        name_(std::move(name)),
        rank_(rank),
        world_size_(world_size),
        timeout_(timeout),
        stop_(std::move(stop)) {}

  void run() {
    if (rank_ == 0) check_size(store_.compare_set(size_key_, "", std::to_string(world_size_)).value);
    round_ = store_.add(passed_key_, 0);
    arrive();
    try {
      rank_ == 0 ? lead() : follow();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::timeout && error.code() != ErrorCode::cancelled) throw;
      const std::string awaited = detail::format_ranks(missing_ranks());
      store_.set(key_of("left", rank_), "");
      throw Error(error.code(),
                  concat("barrier ", detail::quote(name_),
                         error.code() == ErrorCode::timeout ? concat(" timed out after ", timeout_)
                                                            : " was cancelled",
                         " while waiting for ", awaited));
    }
    if (rank_ == 0) wait_until_others_left();
  }

 private:
  void arrive() {
    if (store_.compare_set(key_of("arrived", rank_), "", "1").swapped) return;
    if (store_.delete_key(key_of("left", rank_))) return;  // It gave up earlier, and now resumes.
    throw Error(ErrorCode::join_conflict,
                concat("another process is already in barrier ", detail::quote(name_), " as rank ", rank_));
  }

  void lead() {
    await(keys_of("arrived", round_));
    if (round_ > 0) {
      Store::Keys old = keys_of("arrived", round_ - 1);
      for (std::string& key : keys_of("left", round_ - 1)) old.push_back(std::move(key));
      old.push_back(open_key(round_ - 1));
      store_.delete_keys(old);
    }
    store_.multi_set({passed_key_, key_of("left", 0), open_key(round_)},
                     {std::to_string(round_ + 1), "", ""});
  }

  void follow() {
    if (round_ == 0) {
      await({size_key_});
      check_size(store_.get(size_key_, time_left(), stop_));
    }
    await({open_key(round_)});
    store_.multi_set({passed_key_, key_of("left", rank_)}, {std::to_string(round_ + 1), ""});
  }

  void await(const Store::Keys& keys) {
    for (;;) {
      const detail::TimePoint until = std::min(deadline_, wait_.next_line());
      try {
        return store_.wait(keys, detail::timeout_until(until), stop_);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::timeout || until == deadline_) throw;
      }
      wait_.log_if_due([this] {
        return concat("as rank ", rank_, " in barrier ", detail::quote(name_), " for ",
                      detail::format_ranks(missing_ranks()));
      });
    }
  }

  // Rank 0 may host the store and close it next, so it waits a while for the others to finish with the store.
  void wait_until_others_left() {
    try {
      store_.wait(keys_of("left", round_), detail::kBarrierLingerTime, stop_);
    } catch (const Error&) {
      // The barrier has opened, whatever has become of them or of the store since.
    }
  }

  void check_size(const std::string& agreed) {
    if (agreed == std::to_string(world_size_)) return;
    store_.delete_keys({passed_key_, key_of("arrived", rank_)});
    throw Error(ErrorCode::join_conflict,
                concat("rank ", rank_, " came to barrier ", detail::quote(name_), " with world size ",
                       world_size_, ", but the barrier's is ", detail::escape(agreed)));
  }

  std::vector<int> missing_ranks() {
    const Store::Keys keys = keys_of("arrived", round_);
    const Store::Keys absent = store_.missing(keys);
    std::vector<int> ranks;
    for (int rank = 0; rank < world_size_ && ranks.size() < absent.size(); ++rank) {
      if (keys[rank] == absent[ranks.size()]) ranks.push_back(rank);
    }
    // All have been here, so it is for rank 0 to come back and open it.
    if (ranks.empty()) ranks.push_back(0);
    return ranks;
  }

  Duration time_left() const { return detail::timeout_until(deadline_); }
  std::string open_key(std::int64_t round) const { return concat(root_, round, "/open"); }
  std::string key_of(std::string_view what, int rank) const {
    return concat(root_, round_, '/', what, '/', rank);
  }

  Store::Keys keys_of(std::string_view what, std::int64_t round) const {
    Store::Keys keys;
    for (int rank = 0; rank < world_size_; ++rank) keys.push_back(concat(root_, round, '/', what, '/', rank));
    return keys;
  }

  Store& store_;
  const std::string name_;
  const int rank_;
  const int world_size_;
  const Duration timeout_;
  const std::stop_token stop_;
  const detail::TimePoint deadline_ = detail::deadline_after(timeout_);
  const std::string size_key_ = concat("barrier/", name_, "/size");
  const std::string root_ = concat("barrier/", name_, '/', world_size_, '/');
  const std::string passed_key_ = concat(root_, "passed/", rank_);
  detail::BlockingWait wait_{{"barrier", concat("in barrier ", detail::quote(name_))}};
  std::int64_t round_ = 0;
};

}  // namespace

void store_barrier(Store& store, std::string name, int rank, int world_size, Duration timeout,
                   std::stop_token stop) {
  if (world_size < 1 || world_size > detail::kMaxWorldSize || rank < 0 || rank >= world_size) {
    throw Error(ErrorCode::invalid_argument, concat("barrier ", detail::quote(name), " cannot have rank ",
                                                    rank, " with world size ", world_size));
  }
  BarrierCall(store, std::move(name), rank, world_size, timeout, std::move(stop)).run();
}

}  // namespace rollcall
