rollcall_add_test(rpc_test SOURCES calls_test.cpp LIBRARIES rollcall::rollcall)
