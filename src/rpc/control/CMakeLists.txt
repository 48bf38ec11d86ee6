target_sources(rollcall PRIVATE control.cpp descriptor_keeper.cpp dialer.cpp server.cpp stats_wire.cpp watch.cpp
               watcher.cpp)
