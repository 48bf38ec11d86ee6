#pragma once

#include <rollcall/function.h>
#include <rollcall/future.h>
#include <rollcall/group.h>
#include <rollcall/options.h>
#include <rollcall/rref.h>
#include <rollcall/stats.h>
#include <rollcall/worker_info.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rollcall {
namespace detail {
class AgentCore;

enum class WorkerChange { lost, joined };
using WorkerCallback = std::function<void(const WorkerInfo&, int incarnation)>;

/// A callback that could do without the incarnation is not given it.
template <class Callback>
concept NeedsIncarnation = !std::is_invocable_v<Callback&, const WorkerInfo&> &&
                           std::is_invocable_v<Callback&, const WorkerInfo&, int>;
}  // namespace detail

enum class CallbackId : std::uint64_t {};

/// One worker of a job. Several can live in one process. Every member is safe to call from any thread; those
/// that need the job throw not_initialized before join(), after shutdown(), and in a child of fork() until it
/// has joined a job of its own.
class Agent {
 public:
  /// Does not block, and does not look at the options yet.
  explicit Agent(Options options = {});
  Agent(Agent&& other) noexcept;
  Agent& operator=(Agent&& other) noexcept;

  /// Without shutdown(), the worker leaves at once and the others count it as lost: its calls fail, its
  /// running handlers are told that they are cancelled, and it waits for those, never for peers.
  ~Agent();

  /// Blocks until every worker has joined. Throws invalid_argument for a bad setting, join_conflict if
  /// processes disagree about the job, `timeout` naming the missing ranks, `unauthenticated`, worker_lost or
  /// `unavailable`. It may be called again after a failure, shutdown() or leave(). A latecomer to an elastic
  /// job waits only to be admitted; calls that reach it meanwhile start once it has been.
  void join();

  /// Keeps serving until every worker has called it and no call or continuation is left anywhere, for however
  /// long that takes; only for results that no caller wants any more it waits no longer than peer_timeout.
  /// Once all have entered, new calls from the application's own threads fail. It always releases everything,
  /// and then throws worker_lost if a worker was lost or `unavailable` if the store was. From a handler or
  /// continuation it throws invalid_argument and does nothing.
  ///
  /// In an elastic job it also waits, for up to rejoin_timeout, until each lost founder has been replaced,
  /// and throws worker_lost only for those that were not.
  void shutdown(ShutdownOptions options = {});

  /// Takes this worker out of an elastic job, which goes on. It blocks until its calls, handlers and
  /// continuations have finished, and the workers that called it have their replies. Meanwhile new calls to
  /// it fail as worker_lost without running, and those from the application's own threads as not_initialized.
  /// Once it has refused a call, it gives up on pending futures of handlers if nothing else is left and none
  /// completes for peer_timeout.
  ///
  /// It throws invalid_argument and does nothing in a fixed job, from a handler or continuation, and on a
  /// worker that hosts the job's store. Otherwise it always releases everything, and then throws worker_lost
  /// or `unavailable` if the job could not be told.
  void leave();

  /// Blocks until every worker has called it, for however long that takes. Throws worker_lost if one is lost,
  /// and `unavailable` if one is in shutdown() instead. In an elastic job it is for the workers that started
  /// the job, and throws invalid_argument on a latecomer.
  void barrier();

  bool is_initialized() const;

  /// A name or rank means the latest process to hold it. These throw unknown_worker.
  WorkerInfo get_worker_info(std::string_view name) const;
  WorkerInfo get_worker_info(int rank) const;
  WorkerInfo get_current_worker_info() const;

  /// In rank order, lost workers included.
  std::vector<WorkerInfo> get_all_worker_infos() const;

  /// In rank order, without those that are known to be lost or to have left. Does not block.
  std::vector<WorkerInfo> live_workers() const;

  int rank() const;
  bool is_master() const { return rank() == 0; }

  /// One more than the highest rank so far. In an elastic job it may grow, and not every rank below it need
  /// have a worker.
  int world_size() const;

  /// How many processes held this worker's rank before it.
  int incarnation() const;

  /// The same for the latest process to hold that name or rank. Throws unknown_worker.
  int incarnation(const Target& worker) const;

  /// Whether this worker replaced another, or was added to the running job.
  bool joined_late() const;

  /// Workers on one host are numbered in rank order, and hosts in the order of their lowest ranks. These stay
  /// what they were when this worker joined.
  int local_rank() const;
  int local_world_size() const;
  int host_rank() const;
  int num_hosts() const;
  bool is_local_master() const { return local_rank() == 0; }

  /// False once the worker is known to be lost or to have left, until another process takes its place. Does
  /// not block.
  bool is_alive(const Target& worker) const;

  /// Blocks until a worker of that name or rank is alive, which need not be in the job yet. It never returns
  /// a process on which a call has failed as worker_lost. The target's time limits apply as to a call, and
  /// throw `timeout`. Where no worker can join, as in a fixed job or one that is ending, it does not wait,
  /// and throws worker_lost or unknown_worker instead.
  WorkerInfo wait_for_worker(const Target& worker);

  /// Runs `callback` on a pool thread once for each worker that is lost or leaves, until shutdown(). It also
  /// runs for those whose places are empty already. It may take the incarnation as a second parameter.
  ///
  /// In an elastic job these callbacks and those of on_worker_joined() run one at a time, in the order of the
  /// events. So a callback may call wait_for_worker(), but must not wait for a later callback.
  CallbackId on_worker_lost(std::function<void(const WorkerInfo&)> callback);

  template <detail::NeedsIncarnation Callback>
  CallbackId on_worker_lost(Callback callback) {
    return add_callback(detail::WorkerChange::lost, std::move(callback));
  }

  /// The same for each latecomer that joins after this worker, those that have joined and still live too. One
  /// that joins in the same moment as this worker may show only in live_workers().
  CallbackId on_worker_joined(std::function<void(const WorkerInfo&)> callback);

  template <detail::NeedsIncarnation Callback>
  CallbackId on_worker_joined(Callback callback) {
    return add_callback(detail::WorkerChange::joined, std::move(callback));
  }

  /// Waits for the callback if it is running on another thread. An unknown id is ignored.
  void remove_callback(CallbackId id);

  /// What carries calls to that worker: "shm", "tcp", "capnp", "local" for oneself, or "" before the first
  /// call.
  std::string transport_to(const Target& worker) const;

  /// What this worker is doing, and has done. It does not block, and works at any time: during join() too,
  /// and outside a job, where it is empty.
  Stats stats() const;

  /// Runs `handler` for calls to `function` until unserve() or shutdown(): on pool threads, many at once and
  /// in no promised order. It may return a Future of the result. Serve before join(), or after it and then
  /// pass a barrier(). Throws invalid_argument if the name is in use.
  template <class Result, class... Parameters, class Handler>
  void serve(const Function<Result(Parameters...)>& function, Handler handler) {
    add_handler(function.id(),
                detail::make_handler<detail::Unwrapped<Result>, Parameters...>(std::move(handler)));
  }

  /// Refuses new calls, waits for the running ones and destroys the handler. Does nothing if there is none.
  /// Throws invalid_argument from within that handler.
  template <class Signature>
  void unserve(const Function<Signature>& function) {
    remove_handler(function.id());
  }

  /// Runs a function on a worker, at most once, and blocks for its result. Large arguments are sent from
  /// where they lie. Throws an Error that names the worker and the function.
  template <class Result, class... Parameters>
  detail::Unwrapped<Result> rpc_sync(const Target& target, const Function<Result(Parameters...)>& function,
                                     detail::Argument<Parameters>... arguments) {
    return call<true, detail::Unwrapped<Result>, Parameters...>(target, function.id(), arguments...);
  }

  template <class Result, class... Parameters>
  detail::Unwrapped<Result> rpc_sync(const Target& target, Result (*function)(Parameters...),
                                     detail::Argument<Parameters>... arguments) {
    return call<true, detail::Unwrapped<Result>, Parameters...>(target, detail::name_of(function),
                                                                arguments...);
  }

  /// Starts a call. The arguments are copied, a Buffer aside. It blocks only while the window to that worker
  /// is full; a handler or continuation waits too, but gets `overloaded` if that may be a deadlock. It throws
  /// not_initialized, unknown_worker, unknown_function for a function that this process has not registered,
  /// and whatever an argument's Codec throws; every other failure comes through the future.
  template <class Result, class... Parameters>
  Future<detail::Unwrapped<Result>> rpc_async(const Target& target,
                                              const Function<Result(Parameters...)>& function,
                                              detail::Argument<Parameters>... arguments) {
    return call<false, detail::Unwrapped<Result>, Parameters...>(target, function.id(), arguments...);
  }

  template <class Result, class... Parameters>
  Future<detail::Unwrapped<Result>> rpc_async(const Target& target, Result (*function)(Parameters...),
                                              detail::Argument<Parameters>... arguments) {
    return call<false, detail::Unwrapped<Result>, Parameters...>(target, detail::name_of(function),
                                                                 arguments...);
  }

  /// These two only explain the mistake.
  template <detail::FunctionObject Callee>
  detail::NoResult rpc_sync(const Target&, const Callee&, const auto&...) {
    return detail::reject_function_object<Callee>();
  }

  template <detail::FunctionObject Callee>
  detail::NoResult rpc_async(const Target&, const Callee&, const auto&...) {
    return detail::reject_function_object<Callee>();
  }

  /// Builds a T on a worker from the arguments, and blocks until it is there. T needs
  /// ROLLCALL_REGISTER_CLASS on both sides. Throws as rpc_sync() does.
  template <class T, class... Arguments>
  RRef<T> remote(const Target& target, Arguments&&... arguments) {
    return detail::construct<T>(core(), target, std::forward<Arguments>(arguments)...);
  }

  /// The processes that have these ranks now, given in any order. It involves no other worker. Throws
  /// unknown_worker, or invalid_argument if there are none or one comes twice.
  Group group(std::vector<int> ranks) const;

  /// Forms a new group of the workers that call it with this name, which is how collectives outlive losses.
  /// It blocks until at least `min_size` wait in it, among them every member of the name's previous group, or
  /// at first every founder, that is not lost and has not left or entered shutdown(). Entering it fails the
  /// previous group's collectives that this worker has not begun, as `unavailable`. No name is ever
  /// forgotten, so take them from a small fixed set. It never throws over another worker's loss. It throws
  /// `unavailable` if this worker is in shutdown(), or if it is short of `min_size` and all others have been
  /// in shutdown() for rejoin_timeout; worker_lost if this worker is lost; and invalid_argument if another of
  /// its threads waits in it with that name.
  Group regroup(std::string_view name, int min_size = 1);

  /// The group of the workers that started the job; on a latecomer it throws invalid_argument. The
  /// collectives below are its members, which group.h describes. Its barrier() is one of them too, and does
  /// not match this class's.
  Group world() const;

  template <class Callee, class... Arguments>
  auto rpc_all(const Callee& function, Arguments&&... arguments) {
    return world().rpc_all(function, std::forward<Arguments>(arguments)...);
  }

  template <class T>
  T broadcast(T value, int root) {
    return world().broadcast(std::move(value), root);
  }

  template <class T>
  std::vector<T> all_gather(const T& value) {
    return world().all_gather(value);
  }

  template <class T>
  std::vector<T> local_host_gather(const T& value) {
    return world().local_host_gather(value);
  }

  void broadcast_into(detail::ArrayOrTensor auto&& data, int root) { world().broadcast_into(data, root); }
  void all_reduce(detail::ArrayOrTensor auto&& data, ReduceOp op = ReduceOp::sum) {
    world().all_reduce(data, op);
  }

  template <detail::ArrayOrTensor Array>
  Future<void> all_reduce_async(Array&& data, ReduceOp op = ReduceOp::sum) {
    return world().all_reduce_async(std::forward<Array>(data), op);
  }

  /// For the library's own use.
  detail::AgentCore& core() const;
  void add_handler(const detail::FunctionName& name, std::shared_ptr<detail::Handler> handler);

 private:
  friend class detail::AgentCore;

  /// A handle that owns nothing, for the free functions and this_call().
  explicit Agent(detail::AgentCore* core) : core_(core) {}

  CallbackId add_callback(detail::WorkerChange change, detail::WorkerCallback callback);
  void remove_handler(const detail::FunctionName& name);

  /// With `wait`, the state is done on return and the arguments are no longer in use.
  std::shared_ptr<detail::FutureState> send(const Target& target, const detail::FunctionName& name,
                                            const detail::Signature& signature, detail::Payload&& arguments,
                                            bool wait);

  template <bool Wait, class Result, class... Parameters>
  std::conditional_t<Wait, Result, Future<Result>> call(const Target& target,
                                                        const detail::FunctionName& name,
                                                        detail::Argument<Parameters>... arguments) {
    if constexpr (detail::check_types<Result, Parameters...>()) {
      Future<Result> future(send(target, name, detail::signature_of<Result, Parameters...>(),
                                 detail::encode_arguments<Parameters...>(Wait, arguments...), Wait));
      if constexpr (Wait) {
        return future.get();
      } else {
        return future;
      }
    } else {
      __builtin_unreachable();
    }
  }

  std::shared_ptr<detail::AgentCore> owned_;
  detail::AgentCore* core_ = nullptr;
};

/// The agent that runs this thread's handler, continuation or coroutine; on any other thread, the default
/// agent, which init_rpc() joins. The free functions all use it.
Agent& current_agent();

}  // namespace rollcall
