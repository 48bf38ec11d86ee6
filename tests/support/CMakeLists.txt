# What the precompiled header of rollcall_test_support needs, in every program that uses it.
add_library(rollcall_test_headers INTERFACE)
# Some builds of Cap'n Proto add -pthread to a test, and a precompiled header needs the same options.
target_compile_options(rollcall_test_headers INTERFACE -pthread)
target_include_directories(rollcall_test_headers INTERFACE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(rollcall_test_headers INTERFACE rollcall::store GTest::gmock)

add_library(rollcall_test_support STATIC main.cpp network.cpp process.cpp requirements.cpp)
rollcall_set_options(rollcall_test_support)
rollcall_use_internals(rollcall_test_support)
target_compile_options(rollcall_test_support PRIVATE -O0)
target_precompile_headers(rollcall_test_support PRIVATE <gmock/gmock.h> <condition_variable> <deque> <filesystem>
                          <fstream> <future> <map> <random> <span> <unordered_set> <variant> <rollcall/rollcall.h>)
target_link_libraries(rollcall_test_support PUBLIC rollcall_test_headers)
