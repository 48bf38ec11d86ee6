find_package(CLI11 CONFIG REQUIRED)

add_executable(rollcall_cli main.cpp
  common/process_setup.cpp common/token_server.cpp
  run/attempt.cpp run/cluster.cpp run/command.cpp run/node_records.cpp run/output_relay.cpp run/processes.cpp
  run/supervisor.cpp run/watchdog.cpp
  status/ask.cpp status/command.cpp status/find.cpp status/formats.cpp status/text.cpp status/waits.cpp
  store/command.cpp)
add_executable(rollcall::cli ALIAS rollcall_cli)
set_target_properties(rollcall_cli PROPERTIES OUTPUT_NAME rollcall)
rollcall_set_options(rollcall_cli)
rollcall_use_internals(rollcall_cli)
target_compile_definitions(rollcall_cli PRIVATE ROLLCALL_VERSION="${PROJECT_VERSION}")
target_link_libraries(rollcall_cli PRIVATE rollcall CapnProto::capnp-rpc CLI11::CLI11)
# Optimising CLI11 takes long, and it runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
