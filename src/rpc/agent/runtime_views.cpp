// How a runtime follows the job's views, and what it tells the application of them.
#include "base/log.h"
#include "rpc/agent/runtime.h"
#include "rpc/calls/timings.h"
#include "rpc/collectives/mailbox.h"
#include "rpc/collectives/regrouper.h"
#include "rpc/exec/trace.h"
#include "rpc/objects/object_table.h"
#include "rpc/transports/transports.h"

namespace rollcall::detail {
namespace {

// -1 if no process has held that name or rank.
int find_rank(const Roster& roster, const Target& worker) {
  if (!worker.rank()) return roster.rank_of(worker.name());
  return roster.has_rank(*worker.rank()) ? static_cast<int>(*worker.rank()) : -1;
}

std::string describe_awaited(const Roster& roster, const Target& worker) {
  if (const int rank = find_rank(roster, worker); rank >= 0)
    return concat("for ", roster.describe(rank), " to be replaced");
  return concat("for a worker ",
                worker.rank() ? concat("of rank ", *worker.rank()) : "named " + quote(worker.name()),
                " to join");
}

// Not for the losses in a latecomer's first view, which are old news.
void announce_loss(const View& view, const Loss& loss) {
  log_without_blocking(loss.has_left ? LogLevel::info : LogLevel::warn, view.lost_error({loss}).what());
  if (!view.is_elastic) report_lost_rank(loss.rank);  // An elastic job's launcher reads the job's log.
}

}  // namespace

std::shared_ptr<const View> Runtime::view() const {
  const MutexLock lock(view_mutex_);
  return view_;
}

// The links learn of a latecomer before the view shows it, and of a loss afterwards. So whoever sees a
// process in a view can call it, and whoever sees a call fail finds the loss in the view.
void Runtime::on_view(const std::shared_ptr<const View>& view) {
  const bool is_first = !first_view_;
  const int latecomer = is_first ? -1 : view->latecomer;
  if (is_first) on_first_view(view);
  if (latecomer >= 0)
    links_->admit((*view->roster)[latecomer].name, {latecomer, view->incarnation(latecomer)});
  MutexLock lock(view_mutex_);
  const std::shared_ptr<const View> previous = std::exchange(view_, view);
  lock.unlock();
  for (std::size_t i = previous->losses.size(); i < view->losses.size(); ++i) {
    const Loss& loss = view->losses[i];
    if (!is_first) announce_loss(*view, loss);
    on_loss(*view, loss);
  }
  if (latecomer >= 0) on_latecomer(*view);
  regrouper_->note_view();
  if (previous->phase == View::Phase::running && view->phase != View::Phase::running)
    tell_launcher(WorkerStage::draining);
  // No round can end any more, and a request to a store that froze with the leader must not hold this worker.
  if (view->is_over()) store_is_useless_.request_stop();
  view_changed_.notify_all();
}

void Runtime::on_first_view(const std::shared_ptr<const View>& view) {
  first_view_ = view;
  if (Trace* const trace = pool_->trace())
    trace->identify(view->generation, self().name, view->own_rank, incarnation());
  tell_launcher(WorkerStage::joined);
  pool_->waits().rename(first_roster().describe(view->own_rank));
  callbacks_.use_pool(pool_, view->is_elastic);
  dispatcher_->set_self(self());
  links_.emplace(*view, pool_, *control_, config_.calls);
  control_->set_links(*links_);
  reporter_.set_self(self());
  reporter_.set_links(*links_);
  open_local_transport(links_->to(view->own_rank, incarnation()), *dispatcher_);
}

void Runtime::on_loss(const View& view, const Loss& loss) {
  const Error error = view.lost_error({loss});
  const ProcessId process{loss.rank, view.incarnation(loss.rank)};
  if (Trace* const trace = pool_->trace()) {
    trace->record(
        {.peer = process.rank, .peer_incarnation = process.incarnation, .kind = TraceEvent::Kind::loss},
        error.what());
  }
  mailbox_->note_loss(loss.rank, error);
  if (loss.rank == view.own_rank) {
    links_->close_all(error);
  } else {
    links_->to(loss.rank).close(error);
    dispatcher_->forget_caller(process);
  }
  objects_->forget_holder(process);
  callbacks_.report({WorkerChange::lost, (*view.roster)[loss.rank], process.incarnation});
}

void Runtime::on_latecomer(const View& view) {
  const int incarnation = view.incarnation(view.latecomer);
  const std::string news =
      concat("worker ", view.roster->describe(view.latecomer), " has joined, as incarnation ", incarnation);
  log_without_blocking(LogLevel::info, news);
  if (Trace* const trace = pool_->trace()) {
    trace->record(
        {.peer = view.latecomer, .peer_incarnation = incarnation, .kind = TraceEvent::Kind::latecomer}, news);
  }
  callbacks_.report({WorkerChange::joined, (*view.roster)[view.latecomer], incarnation});
}

void Runtime::refuse_new_work() {
  pool_->streams().drain(patience());
  const MutexLock lock(view_mutex_);
  takes_new_work_ = false;
  view_changed_.notify_all();
}

bool Runtime::is_alive(const View& view, int rank) const {
  if (!view.is_alive(rank)) return false;
  Link* const link = view.is_lost(view.own_rank) ? nullptr : links_->find(rank);
  return link == nullptr || link->reaches(view.incarnation(rank));
}

std::vector<WorkerInfo> Runtime::live_workers() const {
  const std::shared_ptr<const View> now = view();
  std::vector<WorkerInfo> workers;
  for (const int rank : now->living_ranks()) {
    if (is_alive(*now, rank)) workers.push_back((*now->roster)[rank]);
  }
  return workers;
}

void Runtime::throw_if_cannot_come(const View& view, const Target& worker) const {
  const bool can_exist =
      worker.rank() ? *worker.rank() >= 0 && *worker.rank() < kMostRanks : !worker.name().empty();
  const bool is_open = view.is_elastic && view.phase == View::Phase::running && !view.is_over();
  if (can_exist && is_open && takes_new_work_) return;
  if (view.is_elastic && view.is_over()) throw view.lost_error({*view.find_loss(view.leader)});
  if (can_exist && is_open) {
    throw Error(ErrorCode::not_initialized, concat("gave up waiting ", describe_awaited(*view.roster, worker),
                                                   ": this worker is leaving the job"));
  }
  const WorkerInfo& known = view.roster->find(worker);
  const Loss* const loss = view.find_loss(known.rank);
  throw view.lost_error({loss != nullptr ? *loss : Loss{.rank = known.rank, .reason = "", .has_left = true}});
}

WorkerInfo Runtime::wait_for_worker(const Target& worker) {
  const TimePoint deadline = deadline_of(worker);
  std::optional<Pool::Blocked> blocked;
  std::optional<BlockingWait> wait;
  for (;;) {
    const std::shared_ptr<const View> seen = view();
    if (const Loss* const own = seen->find_loss(seen->own_rank)) throw seen->lost_error({*own});
    const int rank = find_rank(*seen->roster, worker);
    if (rank >= 0 && is_alive(*seen, rank)) return (*seen->roster)[rank];
    throw_if_cannot_come(*seen, worker);
    if (Clock::now() >= deadline) {
      throw Error(ErrorCode::timeout, concat("timed out waiting ", describe_awaited(*seen->roster, worker)),
                  rank >= 0 ? (*seen->roster)[rank].name : worker.name());
    }
    if (!wait) {
      blocked.emplace();
      pool_->poller().flush_delayed();
      wait.emplace(
          Awaited{"worker", describe_awaited(*seen->roster, worker), rank, Pool::current() != nullptr},
          &pool_->waits());
    }
    if (deadline == kNever) Pool::throw_if_starved();
    MutexLock lock(view_mutex_);
    wait->interruptibly_until(
        view_changed_, lock,
        [&]() ROLLCALL_REQUIRES(view_mutex_) { return view_ != seen || !takes_new_work_; },
        std::min(deadline, Clock::now() + kStarvationCheckInterval));
  }
}

}  // namespace rollcall::detail
