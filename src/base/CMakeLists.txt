target_sources(rollcall_store PRIVATE background.cpp cpu.cpp error.cpp exit.cpp fork.cpp log.cpp memory_file.cpp
               retry.cpp settings.cpp spin_lock.cpp system.cpp text.cpp wait.cpp)
