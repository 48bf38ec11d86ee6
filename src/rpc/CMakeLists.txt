target_sources(rollcall PRIVATE
  agent.cpp agent_core.cpp config.cpp exit_freeze.cpp loss_callbacks.cpp runtime.cpp
  calls/call.cpp calls/coroutine.cpp calls/dispatcher.cpp calls/handlers.cpp calls/incoming_call.cpp
  calls/library_copies.cpp calls/link.cpp calls/link_flow.cpp calls/links.cpp calls/outgoing_call.cpp
  calls/registry.cpp calls/session.cpp calls/state.cpp
  collectives/group.cpp collectives/mailbox.cpp collectives/operation.cpp collectives/reduce.cpp
  control/control.cpp control/descriptor_keeper.cpp control/dialer.cpp control/server.cpp control/watch.cpp
  control/watcher.cpp
  job/follower.cpp job/join.cpp job/losses.cpp job/records.cpp job/roster.cpp job/rounds.cpp job/verdicts.cpp
  objects/hosted_object.cpp objects/object_table.cpp objects/references.cpp
  status/reporter.cpp status/wire.cpp
  threads/poller.cpp threads/pool.cpp threads/pool_limits.cpp threads/spin.cpp threads/suspended_coroutines.cpp
  threads/timers.cpp threads/unobserved_failures.cpp
  transports/calling_lane.cpp transports/capnp_callee.cpp transports/capnp_caller.cpp transports/lane.cpp
  transports/lane_reader.cpp transports/lane_writer.cpp transports/local_transport.cpp
  transports/rpc_connection.cpp transports/serving_lane.cpp transports/shm_region.cpp transports/shm_stream.cpp
  transports/tcp_stream.cpp
  values/blocks.cpp values/codec.cpp values/payload.cpp)
