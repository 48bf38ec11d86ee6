rollcall_add_test_program(sample_worker sample_worker.cpp)
target_link_libraries(sample_worker PRIVATE rollcall::rollcall)
if(ROLLCALL_CORE_TESTS_ONLY)
  set_target_properties(sample_worker PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

rollcall_add_test(dynamic_test SOURCES calls_test.cpp interrupt_test.cpp values_test.cpp LIBRARIES rollcall::rollcall)

rollcall_add_test(call_command_test SOURCES command_test.cpp LABEL slow)
add_dependencies(call_command_test rollcall_cli sample_worker)
