rollcall_add_test_program(status_worker status_worker.cpp)
target_link_libraries(status_worker PRIVATE rollcall::rollcall)

rollcall_add_test(status_test SOURCES command_test.cpp stats_test.cpp trace_test.cpp LIBRARIES rollcall::rollcall)
add_dependencies(status_test rollcall_cli status_worker)
target_include_directories(status_test SYSTEM PRIVATE ${ROLLCALL_JSON_INCLUDE_DIR})

rollcall_add_test(prometheus_test SOURCES prometheus_test.cpp LABEL integration TIMEOUT 150)
add_dependencies(prometheus_test rollcall_cli status_worker)
