# The conformance suite is compiled once, for each program that has back ends to run it over.
add_library(store_conformance OBJECT conformance.cpp)
rollcall_set_options(store_conformance)
target_compile_options(store_conformance PRIVATE -O0)
rollcall_use_internals(store_conformance)
target_link_libraries(store_conformance PUBLIC rollcall_test_support)

add_executable(store_test_server server_main.cpp)
rollcall_set_options(store_test_server)
target_link_libraries(store_test_server PRIVATE rollcall::store)

rollcall_add_test(store_test SOURCES tcp_store_test.cpp LIBRARIES store_conformance)
add_dependencies(store_test store_test_server)
