target_sources(rollcall PRIVATE blocks.cpp codec.cpp payload.cpp)

# It is a unit of its own, so that only programs that use tensors link it.
target_sources(rollcall PRIVATE tensor.cpp)
set_source_files_properties(tensor.cpp TARGET_DIRECTORY rollcall PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
