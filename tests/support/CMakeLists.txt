add_library(rollcall_test_support STATIC main.cpp network.cpp process.cpp requirements.cpp)
rollcall_set_options(rollcall_test_support)
rollcall_use_internals(rollcall_test_support)
# Some builds of Cap'n Proto add -pthread to a test, and a precompiled header needs the same options.
target_compile_options(rollcall_test_support PRIVATE -O0 PUBLIC -pthread)
target_precompile_headers(rollcall_test_support PRIVATE <gmock/gmock.h> <condition_variable> <deque> <filesystem>
                          <fstream> <future> <map> <random> <span> <unordered_set> <variant>)
target_include_directories(rollcall_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(rollcall_test_support PUBLIC rollcall::store GTest::gmock)
