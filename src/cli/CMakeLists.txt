find_package(CLI11 CONFIG REQUIRED)

add_executable(rollcall_cli attempt.cpp cluster.cpp guard.cpp main.cpp node_records.cpp output.cpp processes.cpp
               run.cpp store.cpp supervisor.cpp token_desk.cpp
               status/ask.cpp status/command.cpp status/find.cpp status/formats.cpp status/text.cpp status/waits.cpp)
add_executable(rollcall::cli ALIAS rollcall_cli)
set_target_properties(rollcall_cli PROPERTIES OUTPUT_NAME rollcall)
rollcall_set_options(rollcall_cli)
rollcall_use_internals(rollcall_cli)
target_compile_definitions(rollcall_cli PRIVATE ROLLCALL_VERSION="${PROJECT_VERSION}")
target_link_libraries(rollcall_cli PRIVATE rollcall CapnProto::capnp-rpc CLI11::CLI11)
# Optimising CLI11 takes long, and it runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
