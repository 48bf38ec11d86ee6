#include "client.h"

#include <algorithm>

#include "common/batches.h"

namespace example {
namespace {

// Makes a call, and makes it again to each of that server's replacements until one answers.
template <class Call>
auto call_server(int server, Call call) -> decltype(call("", server)) {
  const std::string name = Roles::server_name(server);
  return call(name, server).recover([=](const rollcall::Error& error) {
    if (error.code() != rollcall::ErrorCode::worker_lost) throw error;
    rollcall::wait_for_worker(rollcall::to(name).timeout(kReplacementTimeout));
    return call_server(server, call);
  });
}

// All the calls start before any is waited for, so the servers work at the same time.
template <class Call>
auto call_servers(int servers, Call call) {
  std::vector<decltype(call("", 0))> replies;
  replies.reserve(servers);
  for (int server = 0; server < servers; ++server) replies.push_back(call_server(server, call));
  return rollcall::wait_all(replies);
}

Weights join_shares(const std::vector<Weights>& shares) {
  Weights whole;
  for (const Weights& share : shares) whole.insert(whole.end(), share.begin(), share.end());
  return whole;
}

}  // namespace

void Client::assign(std::uint64_t step, std::span<const float> weights) const {
  call_servers(servers_, [&](const std::string& name, int server) {
    const auto share = share_of(weights, server, servers_);
    return rollcall::rpc_async(name, kAssign, Snapshot{step, {share.begin(), share.end()}});
  });
}

Snapshot Client::pull(int trainer) const {
  const auto call = [&](const std::string& name, int) { return rollcall::rpc_async(name, kPull, trainer); };
  Snapshot whole;
  for (const Snapshot& share : call_servers(servers_, call)) {
    whole.step = std::max(whole.step, share.step);  // A server that was just replaced is behind.
    whole.weights.insert(whole.weights.end(), share.weights.begin(), share.weights.end());
  }
  return whole;
}

Weights Client::push(int trainer, std::uint64_t step, std::span<const float> update) const {
  return join_shares(call_servers(servers_, [&](const std::string& name, int server) {
    return rollcall::rpc_async(name, kPush, trainer, step, share_of(update, server, servers_));
  }));
}

Weights Client::reach(int trainer, std::uint64_t steps) const {
  return join_shares(call_servers(servers_, [&](const std::string& name, int) {
    return rollcall::rpc_async(name, kReach, trainer, steps);
  }));
}

}  // namespace example
