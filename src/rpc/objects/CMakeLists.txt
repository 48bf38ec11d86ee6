target_sources(rollcall PRIVATE hosted_object.cpp object_table.cpp references.cpp)
