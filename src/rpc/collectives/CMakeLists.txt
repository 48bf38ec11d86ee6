target_sources(rollcall PRIVATE group.cpp mailbox.cpp members.cpp operation.cpp reduce.cpp regroup_coordinator.cpp
                                regroup_machine.cpp regrouper.cpp)
