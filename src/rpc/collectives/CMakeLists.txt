target_sources(rollcall PRIVATE group.cpp mailbox.cpp members.cpp operation.cpp operation_ring.cpp operation_tree.cpp
                                reduce.cpp regroup_coordinator.cpp regroup_machine.cpp regrouper.cpp)
