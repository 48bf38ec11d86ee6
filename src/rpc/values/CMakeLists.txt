target_sources(rollcall PRIVATE blocks.cpp codec.cpp payload.cpp)
