#include <array>

#include "world.h"

namespace rollcall::sim {
namespace {

using Kind = StoreCall::Kind;
using Status = StoreResult::Status;

constexpr int kOwnHost = 1'000'000;
constexpr std::array kKindNames{"set",         "arrive", "get",  "wait",     "missing",
                                "compare_set", "erase",  "list", "reconnect"};

StoreResult failure_of(Status status) {
  return {.status = status, .error = Error(ErrorCode::unavailable, "lost the store")};
}

}  // namespace

int StoreModel::host() const { return holder != nullptr ? holder->host : kOwnHost; }

bool StoreModel::is_running() const {
  return !is_frozen && (holder == nullptr || holder->freezes == 0 || holder->has_ended);
}

void StoreModel::call(Process& client, const effect::CallStore& request) {
  const StoreCall& call = request.call;
  world_.time.trace(client.name(), " asks the store (#", request.id,
                    "): ", kKindNames.at(static_cast<int>(call.kind)), ' ',
                    call.keys.empty() ? "" : call.keys[0], call.keys.size() > 1 ? " ..." : "");
  Connection& connection = connections_[&client];
  connection.open[request.id];
  if (call.kind == Kind::reconnect) return reconnect(client, request);
  if (const auto failure = connection.failure) {
    return client.run_after(
        10us, [this, &client, id = request.id, failure] { end_call(client, id, failure_of(*failure)); });
  }
  world_.network.send(client.host, host(), [this, &client, request] { serve(client, request); });
  count_silence(client, request.id, {});
}

void StoreModel::reconnect(Process& client, const effect::CallStore& request) {
  const bool gets_through = world_.network.connects(client.host, host());
  const bool is_refused = gets_through && (!is_up || world_.network.rejects(client.host, host()));
  const bool works = gets_through && !is_refused && is_running() && client.descriptor_shortages == 0;
  client.run_after(works || is_refused ? Duration(1ms) : request.call.timeout, [=, this, &client,
                                                                                id = request.id] {
    if (works) connections_[&client].failure.reset();
    end_call(client, id, works ? StoreResult() : failure_of(is_refused ? Status::refused : Status::broken));
  });
}

void StoreModel::serve(Process& client, const effect::CallStore& request) {
  if (!is_running()) return world_.time.after(100ms, [this, &client, request] { serve(client, request); });
  const auto open = connections_[&client].open.find(request.id);
  const bool is_open = open != connections_[&client].open.end();
  const StoreCall& call = request.call;
  if (!is_up || world_.network.rejects(client.host, host()) || (is_full && !call.values.empty())) {
    if (is_open) reset(client);
    return;
  }
  if (call.kind != Kind::get && call.kind != Kind::wait) {
    std::vector<std::string> strings = execute(client, call);
    if (call.kind == Kind::missing || !std::exchange(connections_[&client].loses_next_reply, false)) {
      return reply(client, request.id, std::move(strings));
    }
    ++world_.tally["store replies lost after their request took effect"];
    return reset(client);
  }
  if (!is_open) return;
  const auto answer = [this, &client, request] { reply(client, request.id, execute(client, request.call)); };
  open->second.wait =
      std::make_unique<KeyTable::Wait>(*table_, call.keys, KeyTable::Wait::Until::all_present, answer);
  if (open->second.wait->is_over()) return answer();
  if (call.timeout <= forever) return;
  client.run_after(call.timeout,
                   [this, &client, id = request.id] { end_call(client, id, {Status::timed_out}); });
}

std::vector<std::string> StoreModel::execute(const Process& client, const StoreCall& call) {
  std::vector<std::string> strings;
  for (const std::string& key : call.keys) {
    const std::string* const value = table_->value(key);
    if (call.kind == Kind::get && key.ends_with("/head")) ++world_.tally["reads of the log's head"];
    if (call.kind == Kind::get && key.find("/snapshot/") != std::string::npos)
      ++world_.tally["reads of a snapshot"];
    if (call.kind == Kind::get) strings.push_back(*value);
    if (call.kind == Kind::missing && value == nullptr) strings.push_back(key);
    if (call.kind == Kind::set || call.kind == Kind::arrive) write(client, key, call.values.data());
    if (call.kind == Kind::erase && value != nullptr) write(client, key, nullptr);
    if (call.kind == Kind::list) {
      for (const std::string_view listed : table_->list(key)) strings.emplace_back(listed);
    }
    if (call.kind == Kind::compare_set) {
      strings.push_back(value != nullptr ? *value : "");
      if (strings[0] == call.values[0]) write(client, key, &(strings[0] = call.values[1]));
    }
  }
  return strings;
}

void StoreModel::write(const Process& client, const std::string& key, const std::string* value) {
  world_.time.trace("the store ", value != nullptr ? "sets " : "deletes ", key, " for ", client.name());
  world_.invariants.on_write(client, key, value);
  if (value != nullptr) return table_->put(key, *value);
  table_->erase(key);
}

void StoreModel::reply(Process& client, std::uint64_t id, std::vector<std::string> strings) {
  world_.network.send(host(), client.host, [this, &client, id, strings = std::move(strings)] {
    client.run([=, this, &client] { end_call(client, id, {.strings = strings}); });
  });
}

void StoreModel::end_call(Process& client, std::uint64_t id, StoreResult result) {
  if (connections_[&client].open.erase(id) == 0) return;
  if (result.error) world_.time.trace(client.name(), " gets no answer from the store (#", id, ')');
  client.step(event::StoreAnswered{id, std::move(result)});
}

// A real client pings a store that is quiet, and gives up on one that stays so for peer_timeout.
void StoreModel::count_silence(Process& client, std::uint64_t id, Duration silence) {
  const Duration step = world_.shape.peer_timeout / 8;
  client.run_after(step, [=, this, &client] {
    if (!connections_[&client].open.contains(id)) return;
    const bool hears_it = is_running() && world_.network.connects(client.host, host());
    if (!hears_it && silence >= world_.shape.peer_timeout) return fail_calls(client, Status::silent);
    count_silence(client, id, hears_it ? Duration() : silence + step);
  });
}

void StoreModel::reset(Process& client) { fail_calls(client, Status::broken); }

void StoreModel::fail_calls(Process& client, Status status) {
  Connection& connection = connections_[&client];
  connection.failure = status;
  for (auto& [id, call] : connection.open) {
    call.wait.reset();
    client.run_after(1us, [this, &client, id = id, status] { end_call(client, id, failure_of(status)); });
  }
}

void StoreModel::stop() {
  is_up = false;
  for (Process& client : world_.processes) {
    for (auto& [id, call] : connections_[&client].open) call.wait.reset();
    // Replies that are on their way still arrive.
    world_.time.after(20ms, [this, &client] { reset(client); });
  }
  table_ = std::make_unique<KeyTable>();
}

}  // namespace rollcall::sim
