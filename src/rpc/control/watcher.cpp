#include "rpc/control/watcher.h"

#include "base/log.h"
#include "rpc/job/wire.h"

namespace rollcall::detail {
namespace {

int parent_of(int rank) { return (rank - 1) / kWatchFanOut; }

}  // namespace

Watcher::Watcher(const Dialer& dialer, Duration timeout, const Roster& roster, Losses& losses, Links& links)
    : dialer_(dialer),
      timeout_(timeout),
      roster_(roster),
      own_rank_(roster.self().rank),
      losses_(losses),
      links_(links) {
  if (own_rank_ != 0) keep_watching(parent_of(own_rank_), {});
  for (const int child : children_of(own_rank_)) keep_watching(child, {});
}

bool Watcher::is_watchable(int rank) const {
  return roster_.has_rank(rank) && rank != own_rank_ && !losses_.contains(rank) &&
         !losses_.contains(own_rank_);
}

std::vector<int> Watcher::children_of(int rank) const {
  std::vector<int> children;
  for (int child = rank * kWatchFanOut + 1; child < roster_.size() && parent_of(child) == rank; ++child) {
    children.push_back(child);
  }
  return children;
}

Watch& Watcher::watch_of(int rank) {
  kj::Own<Watch>& watch = watches_[rank];
  if (watch.get() == nullptr)
    watch = kj::heap<Watch>(dialer_, roster_[rank], timeout_, static_cast<Observer&>(*this));
  return *watch;
}

void Watcher::keep_watching(int rank, Duration silence) {
  if (is_watchable(rank) && always_watched_.insert(rank).second) watch_of(rank).ping_now(silence);
}

kj::Promise<bool> Watcher::check(int rank) {
  if (!is_watchable(rank)) return false;
  // A watch that is dropped, because its worker is lost, breaks its promises.
  return watch_of(rank).check().catch_([](kj::Exception&&) { return false; });
}

wire::Worker::Client Watcher::client(int rank) {
  if (is_watchable(rank)) return watch_of(rank).client();
  return to_kj(Error(ErrorCode::unavailable, "the worker is lost"));
}

void Watcher::drop_watch(int rank) {
  if (!always_watches(rank) && !being_judged_.contains(rank)) watches_.erase(rank);
}

bool Watcher::is_interested(int rank) {
  Link* const link = links_.find(rank);
  return always_watched_.contains(rank) || (link != nullptr && link->has_calls());
}

void Watcher::fill_ping(wire::Worker::PingParams::Builder ping) {
  std::vector<Loss> losses = losses_.all();
  if (farewell_) losses.push_back(*farewell_);
  write_losses(ping, std::move(losses));
}

kj::Promise<void> Watcher::spread_losses(const std::optional<Loss>& farewell) {
  if (farewell) farewell_ = farewell;
  kj::Vector<kj::Promise<void>> told;
  for (const int rank : always_watched_) {
    if (rank > own_rank_) told.add(check(rank).ignoreResult());
  }
  return kj::joinPromises(told.releaseAsArray());
}

void Watcher::take_news(capnp::List<wire::Loss>::Reader losses) {
  for (const Loss& loss : read_losses(losses)) {
    const bool is_own_farewell = farewell_ && loss.rank == own_rank_;
    if (roster_.has_rank(loss.rank) && !is_own_farewell) losses_.add(loss);
  }
}

void Watcher::on_answer(int rank, wire::Worker::PingResults::Reader answer) {
  if (!is_watchable(rank)) return;
  take_news(answer.getLosses());
  if (Link* const link = links_.find(rank)) link->look_for_cycle(answer.getHasBlockedHandlers());
  if (!answer.getGaveUpOnSender() || losses_.contains(own_rank_) || farewell_) return;
  // Only a worker without rank 0 has verdicts of its own, and it can take no more part in a job that has one.
  if (own_rank_ == 0) {
    losses_.add({rank, "it could not reach rank 0 for too long, and has given it up for lost"});
  } else {
    reset_link(rank, "that worker could not reach this one for too long, and has given it up for lost");
  }
}

void Watcher::on_cannot_look(int rank, const Error& cause) { reset_link(rank, cause.what()); }

void Watcher::reset_link(int rank, const std::string& reason) {
  if (Link* const link = links_.find(rank)) link->reset(Error(ErrorCode::unavailable, reason), false);
}

void Watcher::on_doubt(int rank, Duration silence) {
  if (!is_watchable(rank)) return;
  cover_for(rank, silence);
  if (rank == 0) {
    for (const int child : children_of(own_rank_)) tasks_.add(tell_of_suspect(child, 0, silence));
  } else if (own_rank_ != 0) {
    tasks_.add(tell_of_suspect(0, rank, silence));
  }
}

// Whoever was vouched for by that worker has not been heard of since it fell silent.
void Watcher::cover_for(int rank, Duration silence) {
  if (own_rank_ == 0) {
    for (const int child : children_of(rank)) keep_watching(child, silence);
  } else if (rank == parent_of(own_rank_)) {
    keep_watching(0, silence);
  }
}

void Watcher::on_gone(int rank, const std::string& reason, Duration silence) {
  if (!is_watchable(rank)) return;
  if (own_rank_ == 0 || rank == 0 || losses_.contains(0)) return losses_.add({rank, reason, own_rank_ == 0});
  if (!being_judged_.insert(rank).second) return;
  tasks_.add(tell_of_suspect(0, rank, silence).then([this, rank, reason] {
    being_judged_.erase(rank);
    if (losses_.contains(0)) return losses_.add({rank, reason, false});
    reset_link(rank, concat("that worker cannot be reached from here, though rank 0 reaches it; from here, ",
                            reason));
  }));
}

// Resolves once the listener has looked into it, or is itself lost.
kj::Promise<void> Watcher::tell_of_suspect(int listener, int suspect, Duration silence) {
  if (!is_watchable(listener) || (suspect != 0 && !is_watchable(suspect))) return kj::READY_NOW;
  keep_watching(listener, {});
  return check(listener)
      .then([=, this](bool) {
        auto request = client(listener).suspectRequest();
        request.setRank(suspect);
        request.setSilenceNanoseconds(static_cast<std::uint64_t>(silence.count() * 1e9));
        return request.send().then([this](auto&& answer) { take_news(answer.getLosses()); });
      })
      .catch_([=, this](kj::Exception&&) {
        return dialer_.loop.sleep(Duration(0.05)).then([=, this] {
          return tell_of_suspect(listener, suspect, silence);
        });
      });
}

kj::Promise<void> Watcher::look_into(int rank, Duration silence) {
  keep_watching(rank, silence);
  return check(rank).ignoreResult();
}

void Watcher::note_loss(int rank) {
  if (rank == own_rank_) return watches_.clear();
  cover_for(rank, {});
  watches_.erase(rank);
  for (auto& [watched, watch] : watches_) {
    if (always_watched_.contains(watched)) watch->ping_now();
  }
}

void Watcher::taskFailed(kj::Exception&& exception) { log_debug(exception.getDescription().cStr()); }

}  // namespace rollcall::detail
