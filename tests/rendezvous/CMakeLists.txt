rollcall_add_test(rendezvous_test SOURCES open_test.cpp plan_test.cpp LIBRARIES rollcall::rollcall)
