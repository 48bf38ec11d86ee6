add_executable(rpc_scenario scenario.cpp)
rollcall_set_options(rpc_scenario)
target_compile_options(rpc_scenario PRIVATE -Og)
target_link_libraries(rpc_scenario PRIVATE rollcall::rollcall)

# It gets the generated schemas, and nothing else of rollcall.
set(schemas handshake stats worker worker_info)
list(TRANSFORM schemas REPLACE ".+" "${ROLLCALL_GENERATED_DIR}/schema/\\0.capnp.c++")
set_source_files_properties(${schemas} PROPERTIES GENERATED ON)
add_executable(stock_client stock_client.cpp ${schemas})
add_dependencies(stock_client rollcall_generated)
rollcall_set_options(stock_client)
target_compile_options(stock_client PRIVATE -O0)
target_include_directories(stock_client SYSTEM PRIVATE ${ROLLCALL_GENERATED_DIR})
target_link_libraries(stock_client PRIVATE CapnProto::capnp-rpc OpenSSL::Crypto)

rollcall_add_test(rpc_test SOURCES calls_test.cpp futures_test.cpp lifecycle_test.cpp processes_test.cpp types_test.cpp
                  LIBRARIES rollcall::rollcall CapnProto::capnp TIMEOUT 120)
rollcall_add_schema(rpc_test note)
add_dependencies(rpc_test rpc_scenario stock_client)

rollcall_add_test(rpc_heavy_test SOURCES heavy_test.cpp LABEL slow TIMEOUT 1500)
target_compile_definitions(rpc_heavy_test PRIVATE ROLLCALL_COMPILER="${CMAKE_CXX_COMPILER}"
                           ROLLCALL_INCLUDE_FOLDER="${PROJECT_SOURCE_DIR}/include")
add_dependencies(rpc_heavy_test rpc_scenario)

rollcall_add_test(lanes_test SOURCES connection_test.cpp poller_test.cpp shm_test.cpp speed_paths_test.cpp
                  LIBRARIES rollcall::rollcall CapnProto::capnp-rpc)
