rollcall_add_test(collectives_test SOURCES collectives_test.cpp regroup_test.cpp regroup_simulation_test.cpp
                  LIBRARIES rollcall::rollcall)
