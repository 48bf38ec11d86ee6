rollcall_add_test(collectives_test SOURCES collectives_test.cpp LIBRARIES rollcall::rollcall)
