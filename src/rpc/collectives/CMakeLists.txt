target_sources(rollcall PRIVATE group.cpp mailbox.cpp operation.cpp reduce.cpp)
