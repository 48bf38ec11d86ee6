#include "rpc/collectives/regrouper.h"

#include <algorithm>

#include "base/text.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/collectives/timings.h"

namespace rollcall::detail {
namespace {

Regrouper& called_regrouper() {
  if (calling_rank() < 0)
    throw Refusal(ErrorCode::invalid_argument, "only the job's own workers take part in regroup");
  return current_service<Regrouper>();
}

void serve_tell(const std::string& name, const RegroupMessage& message) {
  called_regrouper().receive(name, calling_process(), message);
}
ROLLCALL_REGISTER_AS("rollcall.regroup.tell", serve_tell);

void serve_ask(const std::string& name, const GroupSequence& sequence) {
  called_regrouper().receive_ask(name, sequence, IncomingCall::current()->session());
}
ROLLCALL_REGISTER_AS("rollcall.regroup.ask", serve_ask);

// Two workers exchange one message each way to renew a group, so the key says all that the message would. No
// collective has this key, since the id of a real group includes its members.
std::uint64_t renewal_key(const std::string& name, const RegroupMessage& message) {
  return early_key({{hash_text(name), message.group.sequence}}, 0);
}

Error regroup_error(const std::string& name, ErrorCode code, std::string_view reason,
                    const std::string& worker = {}) {
  return {code, concat("regroup ", quote(name), " failed: ", reason), worker};
}

Awaited describe_regroup(const std::string& name, const RegroupMachine& machine) {
  Awaited awaited{"regroup", concat("in regroup ", quote(name), " for "), -1, Pool::current() != nullptr};
  const std::optional<RegroupMessage>& progress = machine.progress();
  if (!progress) {
    awaited.peer = machine.coordinator();
    awaited.text += concat("its coordinator, rank ", awaited.peer);
  } else if (!progress->awaited.empty()) {
    awaited.peer = progress->awaited.front();
    awaited.text += format_ranks(progress->awaited);
  } else {
    awaited.text += concat(progress->short_by, progress->short_by == 1 ? " more worker" : " more workers");
  }
  return awaited;
}

}  // namespace

std::shared_ptr<const GroupMembers> Regrouper::regroup(const std::string& name, int min_size) {
  if (min_size < 1)
    throw regroup_error(name, ErrorCode::invalid_argument,
                        concat("min_size is ", min_size, ", not 1 or more"));
  const Pool::Blocked blocked;
  MutexLock lock(mutex_);
  Entry& entry = find(name);
  Series& series = entry.second;
  const RegroupMachine& machine = series.machine;
  if (series.has_waiter)
    throw regroup_error(name, ErrorCode::invalid_argument, "another thread of this worker waits in it");
  const GroupId previous{hash_text(name), machine.group().sequence};
  if (!in_shutdown_) {
    series.has_waiter = true;
    try {
      series.machine.enter(min_size);
      flush(entry, lock);
      lock.unlock();
      mailbox_.abandon(previous.name, previous.sequence);
      lock.lock();
      receive_ahead(entry, lock);
      await_outcome(entry, lock);
    } catch (...) {
      if (!lock.owns_lock()) lock.lock();
      series.has_waiter = false;
      series.machine.withdraw();
      flush(entry, lock);
      throw;
    }
    series.has_waiter = false;
  }
  const NumberedGroup& group = machine.group();
  if (group.sequence != previous.sequence) {
    return std::make_shared<const GroupMembers>(group.ranks, group.incarnations, machine.view().own_rank,
                                                GroupId{previous.name, group.sequence});
  }
  if (in_shutdown_)
    throw regroup_error(name, ErrorCode::unavailable, "this worker is in shutdown(), or is leaving");
  const bool can_grow = machine.view().is_elastic && !machine.view().is_over();
  throw regroup_error(name, ErrorCode::unavailable,
                      concat("it needs ", min_size,
                             " workers, but all that do not wait in it are lost or in shutdown(), and ",
                             can_grow ? concat("no other has come within rejoin_timeout, ", rejoin_timeout_)
                                      : "no other can join this job"));
}

void Regrouper::await_outcome(Entry& entry, Lock& lock) {
  const std::string& name = entry.first;
  RegroupMachine& machine = entry.second.machine;
  const TimePoint start = Clock::now();
  TimePoint next_repeat = start + kFirstRegroupRepeat;
  std::optional<BlockingWait> listed;
  bool has_repeated = false;
  while (machine.state() == RegroupState::waiting) {
    const View& view = machine.view();
    if (has_left_) throw regroup_error(name, ErrorCode::not_initialized, "this worker has left the job");
    if (const Loss* const own = view.find_loss(view.own_rank)) {
      const Error lost = view.lost_error({*own});
      throw regroup_error(name, lost.code(), lost.what(), lost.worker());
    }
    if (const TimePoint now = Clock::now(); now >= next_repeat) {
      next_repeat = now + kRegroupRepeat;
      Pool::throw_if_starved();  // Only a pool thread can bring the message that ends this wait.
      if (!std::exchange(has_repeated, true)) entry.second.repeats.clear();
      machine.set_view(worker_.view());
      check_repeats(entry, now);
      machine.repeat();
      flush(entry, lock);
      continue;
    }
    if (has_repeated) {
      if (!listed) listed.emplace(Awaited{"regroup"}, &worker_.pool()->waits(), start);
      listed->update(describe_regroup(name, machine));
      listed->log_if_due();
    }
    changed_.wait_until(
        lock, std::min({next_repeat, listed ? listed->next_line() : kNever, next_interrupt_check()}));
    if (machine.state() == RegroupState::waiting) throw_if_interrupted(lock);
  }
}

// A message that is lost with its connection is simply repeated, and a leader settles whether its receiver
// lives. Without a leader, a worker that is alive may have given this one up for good.
void Regrouper::check_repeats(Entry& entry, TimePoint now) {
  const View& view = entry.second.machine.view();
  for (auto& [rank, repeat] : entry.second.repeats) {
    if (!repeat.call.valid() || !repeat.call.state().is_done() || !view.is_alive(rank)) continue;
    try {
      repeat.call.wait();
    } catch (const Error& error) {
      const bool may_mend = !view.is_over() || repeat.failing_since == kNever ||
                            now < deadline_after(peer_timeout_, repeat.failing_since);
      const ErrorCode code = error.code();
      const bool is_final = code == ErrorCode::too_large || code == ErrorCode::unknown_function ||
                            code == ErrorCode::signature_mismatch;
      if (is_final || (code == ErrorCode::unavailable && !may_mend))
        throw regroup_error(entry.first, code, error.what(), error.worker());
    }
  }
}

Regrouper::Entry& Regrouper::find(const std::string& name) {
  const std::shared_ptr<const View> view = worker_.view();
  auto entry = series_.find(name);
  if (entry == series_.end()) {
    entry = series_.emplace(name, Series{RegroupMachine(view, rejoin_timeout_)}).first;
    if (in_shutdown_) entry->second.machine.enter_shutdown();
  }
  entry->second.machine.set_view(view);
  return *entry;
}

void Regrouper::flush(Entry& entry, Lock& lock) {
  Series& series = entry.second;
  const TimePoint now = Clock::now();
  for (const RegroupSend& send : series.machine.flush(now)) {
    if (send_ahead(entry, send, lock)) continue;
    const auto& [to, message] = send;
    if (message.is_repeat) {
      // Repeats must not pile up before a worker that does not answer.
      Repeat& last = series.repeats[to.rank];
      if (last.call.valid() && !last.call.state().is_done()) continue;
      const bool has_failed = last.call.valid() && last.call.state().error();
      last.failing_since = has_failed ? std::min(last.failing_since, now) : kNever;
    }
    lock.unlock();
    Future<void> call =
        call_internal(worker_.links().to(to.rank, to.incarnation), serve_tell, entry.first, message);
    lock.lock();
    if (message.is_repeat) series.repeats[to.rank].call = std::move(call);
  }
  const bool has_news =
      series.has_waiter && (series.machine.state() != RegroupState::waiting || series.machine.progress());
  lock.unlock();
  worker_.pool()->poller().flush_delayed();
  if (has_news) changed_.notify_all();
  lock.lock();
}

bool Regrouper::send_ahead(Entry& entry, const RegroupSend& send, Lock& lock) {
  const RegroupMessage& message = send.message;
  if (message.kind != RegroupMessage::Kind::ready && message.kind != RegroupMessage::Kind::renewed)
    return false;
  Neighbour& neighbour = entry.second.neighbours[send.to.rank];
  if (neighbour.asked >= message.group.sequence) return false;
  neighbour.sent_ahead = message;
  const std::weak_ptr<Session> last_session = neighbour.session;
  lock.unlock();
  std::shared_ptr<Session> session = last_session.lock();
  const bool was_sent = session && session->caller_process() == send.to &&
                        session->send_early(renewal_key(entry.first, message), Payload());
  session.reset();
  lock.lock();
  return was_sent;
}

void Regrouper::receive_ahead(Entry& entry, Lock& lock) {
  RegroupMachine& machine = entry.second.machine;
  const RegroupSends awaited = machine.awaited_for_renewal();
  bool all_came = true;
  for (const auto& [sender, message] : awaited) {
    lock.unlock();
    Link& link = worker_.links().to(sender.rank);
    all_came = all_came && link.await_early(renewal_key(entry.first, message));
    if (!all_came) call_internal({link, sender.incarnation}, serve_ask, entry.first, message.group.sequence);
    lock.lock();
    if (all_came) machine.receive(sender, message);
    flush(entry, lock);
  }
}

void Regrouper::receive_ask(const std::string& name, const GroupSequence& sequence, Session& session) {
  const ProcessId asker = session.caller_process();
  MutexLock lock(mutex_);
  Neighbour& neighbour = find(name).second.neighbours[asker.rank];
  neighbour.session = session.weak_from_this();
  neighbour.asked = std::max(neighbour.asked, sequence);
  const std::optional<RegroupMessage> sent = neighbour.sent_ahead;
  lock.unlock();
  if (sent && sent->group.sequence == sequence)
    call_internal(worker_.links().to(asker.rank, asker.incarnation), serve_tell, name, *sent);
}

void Regrouper::receive(const std::string& name, const ProcessId& sender, const RegroupMessage& message) {
  MutexLock lock(mutex_);
  Entry& entry = find(name);
  const auto repeat = entry.second.repeats.find(sender.rank);
  if (repeat != entry.second.repeats.end()) repeat->second.failing_since = kNever;
  entry.second.machine.receive(sender, message);
  flush(entry, lock);
}

void Regrouper::flush_all(bool entering_shutdown) {
  MutexLock lock(mutex_);
  if (entering_shutdown) {
    in_shutdown_ = true;
    for (Entry& entry : series_) entry.second.machine.enter_shutdown();
  }
  for (const Entry& entry : series_) flush(find(entry.first), lock);
  changed_.notify_all();
}

void Regrouper::note_view() {
  MutexLock lock(mutex_);
  const bool is_in_use = !series_.empty();
  lock.unlock();
  if (!is_in_use) return;
  post_to(*worker_.pool(), [this] {
    try {
      flush_all(false);
    } catch (const std::bad_alloc&) {
      // The next repeat of whoever waits does the same.
    }
  });
}

void Regrouper::enter_shutdown() { flush_all(true); }

void Regrouper::stop() {
  const MutexLock lock(mutex_);
  has_left_ = true;
  changed_.notify_all();
}

}  // namespace rollcall::detail
