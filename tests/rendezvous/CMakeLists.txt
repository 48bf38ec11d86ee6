rollcall_add_test(rendezvous_test SOURCES meeting_test.cpp plan_test.cpp LIBRARIES rollcall::rollcall)
