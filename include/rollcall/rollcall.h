#pragma once

#include <rollcall/agent.h>
#include <rollcall/buffer.h>
#include <rollcall/call_context.h>
#include <rollcall/coroutine.h>
#include <rollcall/error.h>
#include <rollcall/launch_info.h>

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

// The whole RPC interface. Each free function is the member of that name on current_agent(): agent.h says
// what it blocks on and throws.
namespace rollcall {

/// Joins the default agent to its job, as Agent::join() does. Throws invalid_argument if it has joined
/// already.
void init_rpc(Options options);

/// The same with every setting from the variables and the launcher. With none, it is a job of one on
/// loopback.
void init_rpc();

// A template, or init_rpc({.rank = 0}) would be ambiguous to GCC 12.
template <std::convertible_to<std::string_view> Name>
void init_rpc(const Name& name, std::optional<int> rank = {}, std::optional<int> world_size = {},
              std::string master_endpoint = {}) {
  init_rpc(Options{.name = std::string(std::string_view(name)),
                   .rank = rank,
                   .world_size = world_size,
                   .master_endpoint = std::move(master_endpoint)});
}

/// init_rpc() with a destructor. If shutdown() was not reached, it leaves the job as ~Agent does, so handlers
/// stop before anything that was declared earlier is destroyed.
class Scope {
 public:
  explicit Scope(Options options = {});
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  std::uint64_t membership_;  // Which of the default agent's joins this one was.
};

inline void shutdown(ShutdownOptions options = {}) { current_agent().shutdown(options); }
inline void leave() { current_agent().leave(); }
inline void barrier() { current_agent().barrier(); }
inline bool is_initialized() { return current_agent().is_initialized(); }

inline WorkerInfo get_worker_info(std::string_view name) { return current_agent().get_worker_info(name); }
inline WorkerInfo get_worker_info(int rank) { return current_agent().get_worker_info(rank); }
inline WorkerInfo get_current_worker_info() { return current_agent().get_current_worker_info(); }
inline std::vector<WorkerInfo> get_all_worker_infos() { return current_agent().get_all_worker_infos(); }
inline std::vector<WorkerInfo> live_workers() { return current_agent().live_workers(); }

inline int rank() { return current_agent().rank(); }
inline int world_size() { return current_agent().world_size(); }
inline int incarnation() { return current_agent().incarnation(); }
inline int incarnation(const Target& worker) { return current_agent().incarnation(worker); }
inline bool joined_late() { return current_agent().joined_late(); }
inline int local_rank() { return current_agent().local_rank(); }
inline int local_world_size() { return current_agent().local_world_size(); }
inline int host_rank() { return current_agent().host_rank(); }
inline int num_hosts() { return current_agent().num_hosts(); }
inline bool is_master() { return current_agent().is_master(); }
inline bool is_local_master() { return current_agent().is_local_master(); }

inline bool is_alive(const Target& worker) { return current_agent().is_alive(worker); }
inline WorkerInfo wait_for_worker(const Target& worker) { return current_agent().wait_for_worker(worker); }

inline CallbackId on_worker_lost(std::function<void(const WorkerInfo&)> callback) {
  return current_agent().on_worker_lost(std::move(callback));
}

template <detail::NeedsIncarnation Callback>
CallbackId on_worker_lost(Callback callback) {
  return current_agent().on_worker_lost(std::move(callback));
}

inline CallbackId on_worker_joined(std::function<void(const WorkerInfo&)> callback) {
  return current_agent().on_worker_joined(std::move(callback));
}

template <detail::NeedsIncarnation Callback>
CallbackId on_worker_joined(Callback callback) {
  return current_agent().on_worker_joined(std::move(callback));
}

inline void remove_callback(CallbackId id) { current_agent().remove_callback(id); }
inline std::string transport_to(const Target& worker) { return current_agent().transport_to(worker); }
inline Stats stats() { return current_agent().stats(); }

template <class Signature, class Handler>
void serve(const Function<Signature>& function, Handler handler) {
  current_agent().serve(function, std::move(handler));
}

template <class Signature>
void unserve(const Function<Signature>& function) {
  current_agent().unserve(function);
}

template <class Result, class... Parameters>
detail::Unwrapped<Result> rpc_sync(const Target& target, const Function<Result(Parameters...)>& function,
                                   detail::Argument<Parameters>... arguments) {
  return current_agent().rpc_sync(target, function, arguments...);
}

template <class Result, class... Parameters>
detail::Unwrapped<Result> rpc_sync(const Target& target, Result (*function)(Parameters...),
                                   detail::Argument<Parameters>... arguments) {
  return current_agent().rpc_sync(target, function, arguments...);
}

template <class Result, class... Parameters>
Future<detail::Unwrapped<Result>> rpc_async(const Target& target,
                                            const Function<Result(Parameters...)>& function,
                                            detail::Argument<Parameters>... arguments) {
  return current_agent().rpc_async(target, function, arguments...);
}

template <class Result, class... Parameters>
Future<detail::Unwrapped<Result>> rpc_async(const Target& target, Result (*function)(Parameters...),
                                            detail::Argument<Parameters>... arguments) {
  return current_agent().rpc_async(target, function, arguments...);
}

template <detail::FunctionObject Callee>
detail::NoResult rpc_sync(const Target&, const Callee&, const auto&...) {
  return detail::reject_function_object<Callee>();
}

template <detail::FunctionObject Callee>
detail::NoResult rpc_async(const Target&, const Callee&, const auto&...) {
  return detail::reject_function_object<Callee>();
}

template <class T, class... Arguments>
RRef<T> remote(const Target& target, Arguments&&... arguments) {
  return current_agent().remote<T>(target, std::forward<Arguments>(arguments)...);
}

inline Group group(std::vector<int> ranks) { return current_agent().group(std::move(ranks)); }

inline Group regroup(std::string_view name, int min_size = 1) {
  return current_agent().regroup(name, min_size);
}

template <class Callee, class... Arguments>
auto rpc_all(const Callee& function, Arguments&&... arguments) {
  return current_agent().rpc_all(function, std::forward<Arguments>(arguments)...);
}

template <class T>
T broadcast(T value, int root) {
  return current_agent().broadcast(std::move(value), root);
}

template <class T>
std::vector<T> all_gather(const T& value) {
  return current_agent().all_gather(value);
}

template <class T>
std::vector<T> local_host_gather(const T& value) {
  return current_agent().local_host_gather(value);
}

void broadcast_into(detail::ArrayOrTensor auto&& data, int root) {
  current_agent().broadcast_into(data, root);
}

void all_reduce(detail::ArrayOrTensor auto&& data, ReduceOp op = ReduceOp::sum) {
  current_agent().all_reduce(data, op);
}

template <detail::ArrayOrTensor Array>
Future<void> all_reduce_async(Array&& data, ReduceOp op = ReduceOp::sum) {
  return current_agent().all_reduce_async(std::forward<Array>(data), op);
}

}  // namespace rollcall
