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
  if (!request_ && !failure) {
    report_calls();
    return ask(Requested::barrier);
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
  owner_.run_after(length + 1ms, [this, &shape] {
    ask(barriers_entered <= shape.barriers ? event::Requested::barrier : event::Requested::enter_shutdown);
  });
}

void Program::leave() {
  is_leaving = true;
  owner_.step(event::Abandoned{});
  ask(event::Requested::leave);
}

// Calls. Each is a unit of its caller's activity until it ends, and its handler is a unit of the callee's.

void Program::call_somebody(Action on_end) {
  const int rank = owner_.world.time.below(owner_.world.shape.size);
  if (is_leaving || rank == owner_.rank() || owner_.view->is_lost(rank) ||
      owner_.view->is_lost(owner_.rank())) {
    return on_end();
  }
  ++owner_.world.tally["calls"];
  calls_.emplace(++begun_, Call{rank, false, std::move(on_end)});
  owner_.world.time.trace(owner_.name(), " calls rank ", rank);
  owner_.step(event::CheckRequested{rank});
}

void Program::on_check_ended(const effect::CheckEnded& ended) {
  if (ended.failure)
    owner_.world.time.trace(owner_.name(), " fails its calls to rank ", ended.rank, ": ",
                            ended.failure->what());
  for (auto& [id, call] : calls_) {
    if (call.rank != ended.rank) continue;
    if (ended.failure) owner_.run_after(1us, [this, id = id] { end_call(id); });
    if (ended.has_answered && !std::exchange(call.is_sent, true)) send_call(id);
  }
}

void Program::send_call(std::uint64_t id) {
  Process* const callee = owner_.world.invariants.find_member(owner_.generation, calls_.at(id).rank);
  owner_.world.network.send(owner_.host, callee->host, [this, callee, id] {
    callee->run([this, callee, id] {
      if (calls_.contains(id)) callee->program.serve_call(owner_, id);
    });
  });
}

void Program::serve_call(Process& caller, std::uint64_t id) {
  if (is_leaving || owner_.view->is_lost(caller.rank())) return;
  ++begun_;
  Timeline& time = owner_.world.time;
  const auto reply = [this, &caller, id] {
    owner_.world.network.send(owner_.host, caller.host,
                              [&caller, id] { caller.run([&caller, id] { caller.program.end_call(id); }); });
    end_unit();
  };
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
    if (owner_.view->is_lost(call.rank) || owner_.view->is_lost(owner_.rank()))
      owner_.run_after(1us, [this, id = id] { end_call(id); });
  }
}

void Program::report_calls() {
  event::RepliesOwed owed;
  for (const auto& [id, call] : calls_) owed.ranks.push_back(call.rank);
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
