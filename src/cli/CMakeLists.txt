find_package(CLI11 CONFIG REQUIRED)
find_path(ROLLCALL_JSON_INCLUDE_DIR nlohmann/json.hpp)
if(NOT ROLLCALL_JSON_INCLUDE_DIR)
  set(advice "install nlohmann-json (Debian: nlohmann-json3-dev, conda-forge: nlohmann_json), "
             "or set ROLLCALL_JSON_INCLUDE_DIR to the folder that holds nlohmann/json.hpp")
  if(PROJECT_IS_TOP_LEVEL OR ROLLCALL_INSTALL OR ROLLCALL_BUILD_TESTS OR ROLLCALL_BUILD_BENCH)
    message(FATAL_ERROR "The rollcall command cannot be built: " ${advice})
  endif()
  # A parent project may want only the libraries, which do not need it.
  message(WARNING "The rollcall command (rollcall::cli) is left out: " ${advice})
  return()
endif()

add_executable(rollcall_cli main.cpp
  call/command.cpp call/json_values.cpp
  common/outside_client.cpp common/process_setup.cpp common/token_server.cpp
  run/added_node.cpp run/attempt.cpp run/cluster.cpp run/command.cpp run/elastic_cluster.cpp run/elastic_node.cpp
  run/elastic_records.cpp run/elastic_supervisor.cpp run/elastic_worker.cpp run/event_log.cpp run/job_store.cpp
  run/job_watch.cpp run/node_admission.cpp run/node_heartbeats.cpp run/node_join.cpp run/node_protocol.cpp
  run/node_records.cpp run/node_table.cpp run/output_relay.cpp run/output_sink.cpp run/pass_on.cpp
  run/process_table.cpp run/processes.cpp run/stopper.cpp run/traced_job.cpp run/worker_launch.cpp
  run/redialling_store.cpp run/report_socket.cpp run/status_offer.cpp run/supervisor.cpp run/supervisor_inputs.cpp
  run/watchdog.cpp run/worker_slot.cpp
  status/ask.cpp status/circles.cpp status/command.cpp status/find.cpp status/json.cpp status/metrics_server.cpp
  status/prometheus.cpp status/text.cpp status/waits.cpp
  store/command.cpp
  trace/clocks.cpp trace/command.cpp trace/part.cpp trace/timeline.cpp)
add_executable(rollcall::cli ALIAS rollcall_cli)
set_target_properties(rollcall_cli PROPERTIES OUTPUT_NAME rollcall)
rollcall_set_options(rollcall_cli)
# The command mostly waits, and its store server is the library's. It builds a quarter sooner at this level.
target_compile_options(rollcall_cli PRIVATE $<$<CONFIG:Release>:-O1>)
rollcall_build_quickly_if_sanitized(rollcall_cli)
rollcall_use_internals(rollcall_cli)
target_compile_definitions(rollcall_cli PRIVATE ROLLCALL_VERSION="${PROJECT_VERSION}")
target_include_directories(rollcall_cli SYSTEM PRIVATE ${ROLLCALL_JSON_INCLUDE_DIR})
target_link_libraries(rollcall_cli PRIVATE rollcall CapnProto::capnp-rpc CapnProto::kj-http CLI11::CLI11)
# Optimising CLI11 takes long, and it runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
