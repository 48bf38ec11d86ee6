# These programs see what a user's would: the public headers, or the released schemas.
foreach(program IN ITEMS calls stores)
  add_executable(compat_${program} ${program}.cpp)
  rollcall_set_options(compat_${program})
  target_compile_options(compat_${program} PRIVATE -O0)
  target_link_libraries(compat_${program} PRIVATE rollcall::rollcall)
endforeach()
rollcall_add_schema(compat_calls compat_note)
target_include_directories(compat_calls SYSTEM PRIVATE ${ROLLCALL_GENERATED_DIR})
target_link_libraries(compat_calls PRIVATE CapnProto::capnp)

add_subdirectory(schema)

rollcall_add_test(compat_test SOURCES compat_test.cpp TIMEOUT 120)
target_compile_definitions(compat_test PRIVATE ROLLCALL_COMPAT_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
add_dependencies(compat_test compat_calls compat_stores released_client rollcall_cli)
if(TARGET parameter_server)
  add_dependencies(compat_test parameter_server)
endif()
