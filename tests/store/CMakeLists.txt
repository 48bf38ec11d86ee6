# The conformance suite is compiled once, for each program that has back ends to run it over.
add_library(store_conformance OBJECT conformance.cpp)
rollcall_set_options(store_conformance)
target_compile_options(store_conformance PRIVATE -O0)
rollcall_use_internals(store_conformance)
target_precompile_headers(store_conformance REUSE_FROM rollcall_test_support)
target_link_libraries(store_conformance PUBLIC rollcall_test_support)

add_executable(store_test_server server_main.cpp)
rollcall_set_options(store_test_server)
target_link_libraries(store_test_server PRIVATE rollcall::store)

rollcall_add_test(store_test SOURCES c10d_test.cpp proxy_test.cpp redial_test.cpp tcp_store_test.cpp
                  LIBRARIES store_conformance)
add_dependencies(store_test store_test_server)

rollcall_add_test(store_peers_test SOURCES torch_test.cpp LIBRARIES store_conformance LABEL integration TIMEOUT 150)
target_compile_definitions(store_peers_test PRIVATE TORCH_PEER="${CMAKE_CURRENT_SOURCE_DIR}/torch_peer.py")
add_dependencies(store_peers_test rollcall_cli)
if(ROLLCALL_HAS_ETCD)
  target_sources(store_peers_test PRIVATE etcd_deployment_test.cpp etcd_test.cpp)
  add_dependencies(store_peers_test launched_worker)
endif()
