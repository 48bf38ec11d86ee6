target_sources(rollcall_store PRIVATE error.cpp exit_gate.cpp log.cpp settings.cpp system.cpp text.cpp)
