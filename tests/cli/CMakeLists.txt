rollcall_add_test(cli_test SOURCES run_test.cpp store_test.cpp)
add_dependencies(cli_test rollcall_cli)
