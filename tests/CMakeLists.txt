find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_subdirectory(support)

# rollcall_add_test(<name> SOURCES ... [LIBRARIES ...] [LABEL <label>] [TIMEOUT <seconds>])
# Each case runs in a process of its own, under the time limit.
function(rollcall_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "LABEL;TIMEOUT" "SOURCES;LIBRARIES")
  if(NOT ARG_TIMEOUT)
    set(ARG_TIMEOUT 60)
  endif()
  if(NOT ARG_LABEL)
    set(ARG_LABEL core)
  endif()
  add_executable(${name} ${ARG_SOURCES})
  rollcall_set_options(${name})
  rollcall_use_internals(${name})
  # Tests are much quicker to build unoptimised, and the library does their heavy work.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} rollcall_test_support GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT ${ARG_TIMEOUT} LABELS ${ARG_LABEL})
endfunction()

add_subdirectory(base)
add_subdirectory(store)
add_subdirectory(rendezvous)
add_subdirectory(cli)
add_subdirectory(rpc)
add_subdirectory(collectives)
add_subdirectory(objects)
add_subdirectory(launchers)

if(ROLLCALL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
add_subdirectory(status)
