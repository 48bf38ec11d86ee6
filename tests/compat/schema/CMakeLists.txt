set(ROLLCALL_GENERATED_DIR ${ROLLCALL_GENERATED_DIR}/released)  # Apart from today's schemas of the same names.
add_executable(released_client ../released_client.cpp)
foreach(schema IN ITEMS handshake stats store worker worker_info)
  rollcall_add_schema(released_client ${schema})
endforeach()
rollcall_set_options(released_client)
target_compile_options(released_client PRIVATE -O0)
target_include_directories(released_client SYSTEM PRIVATE ${ROLLCALL_GENERATED_DIR}/schema)
target_link_libraries(released_client PRIVATE CapnProto::capnp-rpc)
