find_package(ZLIB REQUIRED)
find_package(CLI11 CONFIG REQUIRED)

function(rollcall_add_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE rollcall::rollcall)
  rollcall_set_options(${name})
endfunction()

rollcall_add_example(hello hello.cpp)
rollcall_add_example(shutdown_coordination shutdown_coordination.cpp)
rollcall_add_example(actor_learner actor_learner.cpp)
rollcall_add_example(batched_inference batched_inference.cpp)
rollcall_add_example(tensor_server tensor_server.cpp)
foreach(name IN ITEMS hello shutdown_coordination actor_learner tensor_server)
  rollcall_build_quickly_if_sanitized(${name})
endforeach()

foreach(step IN ITEMS 1_call 2_state 3_tensors 5_elastic)
  rollcall_add_example(tutorial_${step} tutorial/${step}.cpp)
  target_compile_options(tutorial_${step} PRIVATE -O0)  # They are for reading, and build quicker so.
  if(ROLLCALL_CORE_TESTS_ONLY)
    set_target_properties(tutorial_${step} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()

# The data set and the model that the training examples share. They know nothing of rollcall.
add_library(example_common STATIC common/dataset.cpp common/model.cpp)
target_include_directories(example_common PUBLIC .)
target_link_libraries(example_common PUBLIC ZLIB::ZLIB)
target_compile_options(example_common PRIVATE $<$<CONFIG:Release>:-O3>)  # Vectorises the sums.
rollcall_set_options(example_common)

rollcall_add_example(data_parallel data_parallel.cpp)
target_link_libraries(data_parallel PRIVATE example_common)

rollcall_add_example(parameter_server parameter_server/main.cpp parameter_server/checkpoint.cpp
                     parameter_server/client.cpp parameter_server/evaluator.cpp
                     parameter_server/server.cpp parameter_server/settings.cpp parameter_server/trainer.cpp)
target_link_libraries(parameter_server PRIVATE example_common CLI11::CLI11)
set_source_files_properties(parameter_server/settings.cpp PROPERTIES COMPILE_OPTIONS -O0)  # CLI11 is slow to optimise.
