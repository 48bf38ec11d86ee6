rollcall_add_test(membership_test SOURCES monitor_test.cpp LIBRARIES rollcall::rollcall)
