rollcall_add_test_program(counting_worker EXCLUDE_FROM_ALL counting_worker.cpp)
target_link_libraries(counting_worker PRIVATE rollcall::rollcall)

rollcall_add_test(scale_test SOURCES scale_test.cpp LIBRARIES rollcall::rollcall LABEL slow TIMEOUT 120)
add_dependencies(scale_test counting_worker)
