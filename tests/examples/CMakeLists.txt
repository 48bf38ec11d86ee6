set(sources ${PROJECT_SOURCE_DIR}/examples/parameter_server/checkpoint.cpp)
rollcall_add_test(examples_test SOURCES data_parallel_test.cpp examples_test.cpp files_test.cpp training_test.cpp
                  ${sources} LIBRARIES example_common rollcall::rollcall)
add_dependencies(examples_test rollcall_cli hello shutdown_coordination actor_learner batched_inference data_parallel parameter_server)

rollcall_add_test(demo_test SOURCES demo_test.cpp LIBRARIES example_common LABEL slow TIMEOUT 180)
add_dependencies(demo_test rollcall_cli parameter_server)

rollcall_add_test(tutorial_test SOURCES tutorial_test.cpp LABEL slow)
add_dependencies(tutorial_test rollcall_cli tutorial_1_call tutorial_2_state tutorial_3_tensors tutorial_5_elastic)

foreach(test IN ITEMS examples_test demo_test tutorial_test)
  target_compile_definitions(${test} PRIVATE ROLLCALL_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
endforeach()
