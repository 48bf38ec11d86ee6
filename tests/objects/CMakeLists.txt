rollcall_add_test(objects_test SOURCES objects_test.cpp LIBRARIES rollcall::rollcall)
