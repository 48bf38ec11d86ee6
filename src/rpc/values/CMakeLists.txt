target_sources(rollcall PRIVATE blocks.cpp codec.cpp payload.cpp)
target_sources(rollcall_cold PRIVATE mapped_segment.cpp shared_transfer.cpp)

# These are units of their own, so that only programs that use them link them.
target_sources(rollcall PRIVATE shared_blocks.cpp tensor.cpp)
set_source_files_properties(shared_blocks.cpp tensor.cpp TARGET_DIRECTORY rollcall
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
