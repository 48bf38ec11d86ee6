# It has one thread, so ThreadSanitizer has nothing to find in it.
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  return()
endif()

add_executable(simulate elastic_scenarios.cpp faults.cpp invariants.cpp main.cpp ping_model.cpp process.cpp program.cpp
               scenario.cpp store_model.cpp)
rollcall_set_options(simulate)
rollcall_use_internals(simulate)
target_link_libraries(simulate PRIVATE rollcall::rollcall)

# .ci/run also gives it a whole minute.
add_test(NAME Simulator.FindsNoViolation COMMAND simulate seeds 1 100)
add_test(NAME Simulator.ReplaysASeedExactly COMMAND simulate replay 1 6)
set_tests_properties(Simulator.FindsNoViolation Simulator.ReplaysASeedExactly PROPERTIES LABELS core TIMEOUT 300)
