add_executable(status_worker status_worker.cpp)
rollcall_set_options(status_worker)
target_compile_options(status_worker PRIVATE -O0)
target_link_libraries(status_worker PRIVATE rollcall::rollcall)

rollcall_add_test(status_test SOURCES command_test.cpp stats_test.cpp LIBRARIES rollcall::rollcall)
add_dependencies(status_test rollcall_cli status_worker)
