target_sources(rollcall_store PRIVATE background.cpp error.cpp exit_gate.cpp fork.cpp log.cpp settings.cpp system.cpp
               text.cpp wait.cpp)
