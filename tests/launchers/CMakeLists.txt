rollcall_add_test_program(launched_worker launched_worker.cpp)
target_link_libraries(launched_worker PRIVATE rollcall::rollcall ${CMAKE_DL_LIBS})

rollcall_add_test(hosts_test TIMEOUT 180
                  SOURCES addresses_test.cpp elastic_test.cpp encryption_test.cpp nodes_test.cpp stop_test.cpp variables_test.cpp)
target_compile_definitions(hosts_test PRIVATE ROLLCALL_KUBERNETES_MANIFEST="${PROJECT_SOURCE_DIR}/examples/kubernetes.yaml")
add_dependencies(hosts_test launched_worker rollcall_cli)

rollcall_add_test(launchers_test LABEL integration TIMEOUT 120
                  SOURCES etcd_test.cpp mpi_test.cpp slurm_test.cpp torchrun_test.cpp)
add_dependencies(launchers_test launched_worker rollcall_cli)
if(TARGET hello)
  target_compile_definitions(launchers_test PRIVATE ROLLCALL_HAS_EXAMPLES)
  target_link_libraries(launchers_test PRIVATE example_common)
  add_dependencies(launchers_test hello parameter_server shutdown_coordination)
endif()
