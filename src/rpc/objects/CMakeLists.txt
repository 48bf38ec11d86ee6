target_sources(rollcall PRIVATE hosted_object.cpp object_proxy.cpp object_table.cpp rref.cpp)
