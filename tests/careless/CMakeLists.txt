# What a careless or unlucky user does: drop the future, time out, fork, stop reading, run out of something.
rollcall_add_test_program(careless_worker worker/forks.cpp worker/main.cpp worker/memory.cpp worker/shared.cpp
  worker/shortages.cpp worker/slow_link.cpp worker/streams.cpp worker/stress.cpp)
target_link_libraries(careless_worker PRIVATE rollcall::rollcall)

rollcall_add_test(careless_test LIBRARIES rollcall::rollcall spdlog::spdlog TIMEOUT 180 SOURCES
  flow_test.cpp lifetime_test.cpp processes_test.cpp recovery_test.cpp silence_test.cpp threads_test.cpp)
add_dependencies(careless_test careless_worker rollcall_cli)
