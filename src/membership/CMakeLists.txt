target_sources(rollcall PRIVATE roster.cpp view.cpp)
