#include "world.h"

namespace rollcall::sim {

void Program::join() {
  World& world = owner_.world;
  if (join_deadline_ == kNever) join_deadline_ = world.time.in(world.shape.join_timeout);
  world.time.trace(owner_.name(), " asks to join");
  world.store.connect(owner_);
  owner_.step(
      event::JoinRequested{join_deadline_, world.store.holder == &owner_, world.shape.leader_hosts_store});
}

void Program::ask(event::Requested request) {
  owner_.world.time.trace(owner_.name(), " makes request ", static_cast<int>(request));
  request_ = request;
  if (request == event::Requested::barrier) ++barriers_entered;
  if (request == event::Requested::enter_shutdown) has_entered_shutdown = true;
  owner_.step(request);
}

void Program::on_request_ended(const std::optional<Error>& failure) {
  using event::Requested;
  World& world = owner_.world;
  world.time.trace(owner_.name(), failure ? concat(" gets an error: ", failure->what()) : " gets its answer");
  if (request_ == Requested::leave) return owner_.end(true);
  if (!request_ && failure && failure->code() == ErrorCode::unavailable &&
      world.time.now() < join_deadline_) {
    return owner_.run_after(world.store.is_up ? Duration(5ms) : Duration(1s), [this] { join(); });
  }
  if (failure && !first_failure) first_failure = failure;
  const bool is_expected = world.shape.is_elastic && request_ == Requested::barrier && failure &&
                           failure->code() == ErrorCode::worker_lost && !owner_.view->is_over();
  if (is_expected) return compute();
  if (failure && !first_surprise) first_surprise = failure;
  if (!request_ && !failure) {
    report_calls();
    if (!owner_.view->joined_late(owner_.rank())) return ask(Requested::barrier);
    return compute();
  }
  if (request_ == Requested::barrier && !failure) {
    ++barriers_passed;
    world.invariants.on_barrier_passed(owner_);
    return compute();
  }
  // Some programs go on to shutdown() after a failed barrier, and some exit at once.
  if (request_ == Requested::barrier && barriers_entered > 1 && !world.time.one_in(3))
    return ask(Requested::enter_shutdown);
  if (request_ == Requested::enter_shutdown && !failure) return ask(Requested::drain);
  leave();
}

void Program::compute() {
  Timeline& time = owner_.world.time;
  const JobShape& shape = owner_.world.shape;
  const Duration length = time.between(0s, 2 * shape.step_time);
  for (int calls = time.below(3); calls > 0; --calls) {
    owner_.run_after(time.between(0s, length), [this] { call_somebody([] {}); });
  }
  owner_.run_after(length + 1ms, [this] { go_on(); });
}

void Program::go_on() {
  World& world = owner_.world;
  const View& view = *owner_.view;
  const bool has_barriers = !view.is_elastic || (!view.founder_loss && !view.joined_late(view.own_rank));
  if (has_barriers && barriers_entered <= world.shape.barriers) return ask(event::Requested::barrier);
  const bool may_leave = world.shape.leaves_one_in != 0 && (view.can_elect || view.own_rank != 0);
  if (may_leave && world.time.one_in(world.shape.leaves_one_in)) return withdraw_when_idle();
  if (world.time.now() >= world.shape.busy_until || view.is_over())
    return ask(event::Requested::enter_shutdown);
  // A long wait in short steps would only slow the simulator down.
  owner_.run_after(world.shape.ping_interval(), [this] { compute(); });
}

void Program::withdraw_when_idle() {
  is_withdrawing = true;
  if (unfinished() != 0) return owner_.run_after(10ms, [this] { withdraw_when_idle(); });
  ask(event::Requested::withdraw);
}

void Program::leave() {
  is_leaving = true;
  owner_.step(event::Abandoned{});
  ask(event::Requested::leave);
}

// Calls. Each is a unit of its caller's activity until it ends, and its handler is a unit of the callee's.

void Program::call_somebody(Action on_end) {
  const int rank = owner_.world.time.below(owner_.view->roster->size());
  if (is_leaving || is_withdrawing || rank == owner_.rank() || !owner_.view->is_alive(rank) ||
      owner_.view->is_lost(owner_.rank())) {
    return on_end();
  }
  ++owner_.world.tally["calls"];
  calls_.emplace(++begun_, Call{{rank, owner_.view->incarnation(rank)}, false, std::move(on_end)});
  owner_.world.time.trace(owner_.name(), " calls rank ", rank);
  owner_.step(event::CheckRequested{rank});
}

void Program::on_check_ended(const effect::CheckEnded& ended) {
  if (ended.failure)
    owner_.world.time.trace(owner_.name(), " fails its calls to rank ", ended.rank, ": ",
                            ended.failure->what());
  for (auto& [id, call] : calls_) {
    if (call.callee.rank != ended.rank || call.callee.incarnation != owner_.view->incarnation(ended.rank))
      continue;
    if (ended.failure) owner_.run_after(1us, [this, id = id] { end_call(id); });
    if (ended.has_answered && !std::exchange(call.is_sent, true)) send_call(id);
  }
}

void Program::send_call(std::uint64_t id) {
  Process* const callee = owner_.world.invariants.find_member(owner_.generation, calls_.at(id).callee);
  owner_.world.invariants.on_connection(owner_, *callee);
  owner_.world.network.send(owner_.host, callee->host, [this, callee, id] {
    callee->run([this, callee, id] {
      if (calls_.contains(id)) callee->program.serve_call(owner_, id);
    });
  });
}

void Program::serve_call(Process& caller, std::uint64_t id) {
  if (is_leaving || !owner_.view || owner_.view->is_lost(caller.rank()) ||
      owner_.view->incarnation(caller.rank()) != caller.id.incarnation) {
    return;
  }
  ++begun_;
  Timeline& time = owner_.world.time;
  const auto reply = [this, &caller, id] {
    owner_.world.network.send(owner_.host, caller.host,
                              [&caller, id] { caller.run([&caller, id] { caller.program.end_call(id); }); });
    end_unit();
  };
  if (is_withdrawing) return reply();  // With a refusal.
  owner_.run_after(time.between(0s, owner_.world.shape.step_time / 2), [this, &time, reply] {
    // A handler may await a call of its own, or start one and return, which is the hard case for draining.
    const int choice = time.below(4);
    if (choice == 0) return call_somebody(reply);
    if (choice == 1) call_somebody([] {});
    reply();
  });
}

void Program::end_call(std::uint64_t id) {
  const auto call = calls_.extract(id);
  if (!call) return;
  call.mapped().on_end();
  end_unit();
}

void Program::end_unit() {
  ++finished_;
  if (unfinished() == 0 && idleness_request_ != 0)
    owner_.run_after(1us, [this, id = idleness_request_] { report_activity(id); });
}

void Program::on_view() {
  for (const auto& [id, call] : calls_) {
    if (owner_.view->is_lost(call.callee.rank) || owner_.view->is_lost(owner_.rank()))
      owner_.run_after(1us, [this, id = id] { end_call(id); });
  }
}

void Program::report_calls() {
  event::RepliesOwed owed;
  for (const auto& [id, call] : calls_) owed.ranks.push_back(call.callee.rank);
  if (!owed.ranks.empty()) owner_.step(owed);
  owner_.run_after(1s, [this] { report_calls(); });
}

void Program::await_idleness(const effect::AwaitIdleness& request) {
  idleness_request_ = request.id;
  owner_.run_after(unfinished() == 0 ? Duration(1us) : request.timeout,
                   [this, id = request.id] { report_activity(id); });
}

void Program::report_activity(std::uint64_t id) {
  if (id != idleness_request_) return;
  idleness_request_ = 0;
  owner_.step(event::ActivityCounted{id, unfinished(), finished_});
}

}  // namespace rollcall::sim
