foreach(program IN ITEMS scripted_worker chaos_worker)
  rollcall_add_test_program(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE rollcall::rollcall)
endforeach()
target_link_libraries(scripted_worker PRIVATE spdlog::spdlog)

rollcall_add_test(failure_test LIBRARIES rollcall::rollcall TIMEOUT 120 SOURCES
  waiting_test.cpp chaos_test.cpp cluster.cpp evidence_test.cpp guest_test.cpp joining_test.cpp losses_test.cpp network_test.cpp
  chaos_elastic_test.cpp outages_test.cpp regroup_test.cpp resources_test.cpp security_test.cpp)
add_dependencies(failure_test chaos_worker rollcall_cli scripted_worker)
