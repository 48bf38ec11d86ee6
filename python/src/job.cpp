// Joining and leaving, and what a worker knows of its job.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <rollcall/rollcall.h>

#include <atomic>

#include "bindings.h"
#include "calls.h"
#include "stores.h"
#include "values.h"

// These let the figures reach Python as dicts.
ROLLCALL_FIELDS(rollcall::FunctionStats::Times, count, sum, p50, p99, buckets)
ROLLCALL_FIELDS(rollcall::Stats::CalledFunction, name, latency, credit_wait)
ROLLCALL_FIELDS(rollcall::FunctionStats, name, calls, running, errors, argument_bytes, result_bytes, p50, p99,
                queued, queue_time, handler_time)
ROLLCALL_FIELDS(rollcall::PeerStats, rank, transport, calls, errors, in_flight, oldest_function, oldest_age)
ROLLCALL_FIELDS(rollcall::CallInFlight, function, peer, stage, age, time_running)
ROLLCALL_FIELDS(rollcall::LostWorker, rank, reason, incarnation, has_left)
ROLLCALL_FIELDS(rollcall::Stats::Wait, kind, text, peer, threads, age)
ROLLCALL_FIELDS(rollcall::Stats::OpenStream, function, peer, is_producer, awaits_producer, items, age)
ROLLCALL_FIELDS(rollcall::Stats, worker, pid, state, time_in_state, functions, peers, oldest_calls, lost,
                waits, unobserved_failures, incarnation, leader, is_elastic, open_streams, oldest_streams,
                called)
ROLLCALL_FIELDS(rollcall::LaunchInfo, rank, world_size, launcher, attempt)

namespace rollcall::python {
namespace {

// The latest join's. It is destroyed only on request, since a process may exit while it is in a job.
std::atomic<Scope*> job_scope{nullptr};

// The main thread's barrier that Ctrl-C has interrupted, and that the next one goes on waiting for.
Future<void>& open_barrier() {
  static auto* const barrier = new Future<void>();
  return *barrier;
}

void join(const Options& options) {
  run_interruptibly([options](const std::stop_token&) { delete job_scope.exchange(new Scope(options)); });
  open_barrier() = {};
}

void pass_barrier() {
  if (!is_main_thread()) return without_gil([] { barrier(); });
  if (!open_barrier().valid()) open_barrier() = start_on_own_thread([] { barrier(); });
  const Future<void> opened = open_barrier();
  without_gil([&] { opened.wait_for(Duration::max()); });
  open_barrier() = {};
  opened.wait();
}

template <class T>
nb::object convert(const T& value) {
  return to_object(dynamic::to_value(value));
}

template <class Getter>
auto converted(Getter getter) {
  return [getter] { return convert(std::invoke(getter, current_agent())); };
}

std::uint64_t add_callback(bool is_for_losses, const nb::callable& function) {
  const auto callback = [held = Held(function)](const WorkerInfo& worker, int incarnation) {
    with_gil([&] { call_python(held.get(), convert(worker), incarnation); });
  };
  Agent& agent = current_agent();
  return static_cast<std::uint64_t>(is_for_losses ? agent.on_worker_lost(callback)
                                                  : agent.on_worker_joined(callback));
}

void bind_options(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("name", &Options::name)
      .def_rw("rank", &Options::rank)
      .def_rw("world_size", &Options::world_size)
      .def_rw("master_endpoint", &Options::master_endpoint)
      .def_rw("worker_endpoint", &Options::worker_endpoint)
      .def_rw("advertised_endpoint", &Options::advertised_endpoint)
      .def_rw("join_timeout", &Options::join_timeout)
      .def_rw("peer_timeout", &Options::peer_timeout)
      .def_rw("token", &Options::token)
      .def_rw("transport", &Options::transport)
      .def_rw("run_id", &Options::run_id)
      .def_rw("handler_threads", &Options::handler_threads)
      .def_rw("max_blocked_threads", &Options::max_blocked_threads)
      .def_rw("max_call_bytes", &Options::max_call_bytes)
      .def_rw("window_bytes", &Options::window_bytes)
      .def_rw("max_queued_bytes", &Options::max_queued_bytes)
      .def_rw("elastic", &Options::elastic)
      .def_rw("rejoin_timeout", &Options::rejoin_timeout)
      .def_rw("spin", &Options::spin)
      .def_rw("tls", &Options::tls)
      .def_prop_rw(
          "store", [](const Options& self) { return PythonStore{self.store}; },
          [](Options& self, const PythonStore& given) { self.store = given.store; });
}

void bind_workers(nb::module_& module) {
  module.def("get_worker_info", [](nb::handle worker) {
    const Target target = to_target(worker);
    return convert(target.rank() ? get_worker_info(nb::cast<int>(worker)) : get_worker_info(target.name()));
  });
  module.def("get_current_worker_info", converted(&Agent::get_current_worker_info));
  module.def("get_all_worker_infos", converted(&Agent::get_all_worker_infos));
  module.def("live_workers", converted(&Agent::live_workers));
  module.def("stats", converted(&Agent::stats));
  module.def("launch_info", [] { return convert(launch_info()); });
  module.def("is_initialized", is_initialized, "Whether this process is in a job.");
  module.def("rank", rank, "This worker's rank.");
  module.def("world_size", world_size, "One more than the highest rank so far.");
  module.def("is_master", is_master, "Whether this worker has rank 0.");
  module.def("local_rank", local_rank, "This worker's number among those on its host.");
  module.def("local_world_size", local_world_size, "How many workers this host has.");
  module.def("is_local_master", is_local_master, "Whether this worker is the first on its host.");
  module.def("host_rank", host_rank, "This host's number.");
  module.def("num_hosts", num_hosts, "How many hosts the job has.");
  module.def("joined_late", joined_late,
             "Whether this worker replaced another, or was added to the running job.");
  module.def(
      "incarnation",
      [](nb::handle worker) { return worker.is_none() ? incarnation() : incarnation(to_target(worker)); },
      nb::arg("worker").none() = nb::none(),
      "How many processes held that worker's rank, or this one's, before it.");
  module.def(
      "is_alive", [](nb::handle worker) { return is_alive(to_target(worker)); }, nb::arg("worker"),
      "False once the worker is known to be lost or to have left, until another takes its place.");
  module.def(
      "transport_to", [](nb::handle worker) { return current_agent().transport_to(to_target(worker)); },
      nb::arg("worker"),
      "What carries calls to that worker: 'shm', 'tcp', 'capnp', 'local', or '' before the first call.");
  module.def(
      "wait_for_worker",
      [](nb::handle worker, std::optional<Duration> timeout) {
        return convert(
            without_gil([target = to_target(worker, timeout)] { return wait_for_worker(target); }));
      },
      nb::arg(), nb::arg().none());
  module.def("add_callback", add_callback);
  module.def(
      "remove_callback", [](std::uint64_t id) { without_gil([id] { remove_callback(CallbackId{id}); }); },
      nb::arg("id"),
      "Undoes on_worker_lost() or on_worker_joined(). It waits for the callback if that is running.");
}

}  // namespace

void bind_job(nb::module_& module) {
  bind_options(module);
  bind_workers(module);
  module.def("join", join);
  module.def(
      "barrier", pass_barrier,
      "Blocks until every worker has called it. After Ctrl-C, calling it again resumes the same barrier.");
  module.def("shutdown", [](bool allow_lost) {
    run_interruptibly([=](const std::stop_token&) { shutdown({allow_lost}); });
  });
  module.def("leave", [] { run_interruptibly([](const std::stop_token&) { leave(); }); });
  module.def("abandon",
             [] { run_interruptibly([](const std::stop_token&) { delete job_scope.exchange(nullptr); }); });
}

}  // namespace rollcall::python
