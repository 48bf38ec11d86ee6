#include "world.h"

namespace rollcall::sim {
namespace {

MembershipSettings settings_for(const JobShape& shape, const Member& self) {
  // With values this short, tables and snapshots come in chunks.
  const std::size_t value_bytes = self.nonce % 4 == 0 ? 400 : 1 << 20;
  return {.self = self,
          .peer_timeout = shape.peer_timeout,
          .join_timeout = shape.join_timeout,
          .rejoin_timeout = shape.rejoin_timeout,
          .value_bytes = value_bytes,
          .fan_out = shape.fan_out,
          .entries_in_head = 1 + self.nonce % 3};
}

}  // namespace

Process::Process(World& in, int index, const Member& member)
    : world(in), host(index), self(member), machine(settings_for(in.shape, member)) {}

void Process::run(Action action) {
  if (has_ended) return;
  if (freezes == 0) return action();
  deferred_.push_back(std::move(action));
}

void Process::run_after(Duration delay, Action action) {
  world.time.after(delay, [this, action = std::move(action)]() mutable { run(std::move(action)); });
}

void Process::thaw() {
  if (--freezes > 0) return;
  for (Action& action : std::exchange(deferred_, {})) run(std::move(action));
}

void Process::end(bool in_order) {
  if (std::exchange(has_ended, true)) return;
  world.time.trace(name(), " ends");
  --world.running;
  for (Process& other : world.processes)
    other.pings.end_connections_to(this, in_order || world.time.one_in(2));
  if (world.store.holder == this) world.store.stop();
}

void Process::step(const Event& event) {
  const std::shared_ptr<const View> before = view;
  for (const Effect& effect : machine.step(event, world.time.now())) carry_out(effect);
  if (view != before) world.invariants.after_new_views(*this);
  ++world.steps;
}

// No effect leads straight into another step: each answer comes through the timeline.
void Process::carry_out(const Effect& effect) {
  if (const auto* const call = std::get_if<effect::CallStore>(&effect)) {
    world.store.call(*this, *call);
  } else if (const auto* const idleness = std::get_if<effect::AwaitIdleness>(&effect)) {
    program.await_idleness(*idleness);
  } else if (const auto* const wait = std::get_if<effect::CancelWait>(&effect)) {
    world.store.cancel(*this, wait->id);
  } else if (const auto* const ping = std::get_if<effect::SendPing>(&effect)) {
    pings.send(*ping);
  } else if (const auto* const dropped = std::get_if<effect::DropPing>(&effect)) {
    pings.drop(dropped->rank, dropped->id);
  } else if (const auto* const peer = std::get_if<effect::Disconnect>(&effect)) {
    pings.disconnect(peer->rank);
  } else if (const auto* const reply = std::get_if<effect::AnswerPing>(&effect)) {
    last_answer = reply->answer;
  } else if (const auto* const check = std::get_if<effect::CheckEnded>(&effect)) {
    program.on_check_ended(*check);
  } else if (const auto* const timer = std::get_if<effect::SetTimer>(&effect)) {
    run_after(timer->when - world.time.now(), [this, number = ++timers_set_] {
      if (number == timers_set_) step(event::TimerFired{});
    });
  } else if (const auto* const entered = std::get_if<effect::EnterGeneration>(&effect)) {
    generation = entered->generation;
    id = entered->self;
  } else if (const auto* const published = std::get_if<effect::PublishView>(&effect)) {
    world.invariants.on_view(*this, *published->view);
    view = published->view;
    program.on_view();
  } else if (const auto* const report = std::get_if<effect::ReportWait>(&effect)) {
    world.time.trace(name(), " waits ", report->text);
  } else if (const auto* const line = std::get_if<effect::WriteLog>(&effect)) {
    world.time.trace(name(), " logs: ", line->text);
  } else {
    run_after(10us, [this, ended = std::get<effect::RequestEnded>(effect)] {
      program.on_request_ended(ended.failure);
    });
  }
}

Process& World::start(const std::string& name, int rank, std::uint16_t token, std::optional<int> port) {
  const int host = static_cast<int>(processes.size());
  Member self{
      {name, rank, "host", port.value_or(1000 + host)}, shape.size, "host", "host", host, time.any_number()};
  self.token_tag = token;
  self.is_elastic = shape.is_elastic;
  Process& process = processes.emplace_back(*this, host, self);
  // A newcomer is not paused with the others, so to it they are silent.
  if (time.now() < paused_until) invariants.note_impairment(nullptr, paused_until - time.now(), false);
  ++running;
  ++tally["processes"];
  process.run_after(time.between(0s, time.one_in(8) ? shape.step_time : Duration(10ms)),
                    [&process] { process.program.join(); });
  return process;
}

Process* World::listener_at(int port) {
  const auto found = std::ranges::find_if(processes, [port](const Process& process) {
    return process.self.info.port == port && !process.has_ended;
  });
  return found == processes.end() ? nullptr : &*found;
}

Process* World::find_by_nonce(std::uint64_t nonce) {
  return &*std::ranges::find(processes, nonce, [](const Process& process) { return process.self.nonce; });
}

}  // namespace rollcall::sim
