rollcall_add_test_program(elastic_worker elastic_worker.cpp)
target_link_libraries(elastic_worker PRIVATE rollcall::rollcall)

add_library(elastic_job OBJECT elastic_job.cpp ../failure/cluster.cpp)
rollcall_set_options(elastic_job)
rollcall_use_internals(elastic_job)
target_compile_options(elastic_job PRIVATE -O0)
target_precompile_headers(elastic_job REUSE_FROM rollcall_test_support)
target_link_libraries(elastic_job PUBLIC rollcall_test_support)
add_dependencies(elastic_job elastic_worker rollcall_cli)

rollcall_add_test(elastic_test SOURCES agents_test.cpp processes_test.cpp LIBRARIES elastic_job rollcall::rollcall
                  TIMEOUT 120)

rollcall_add_test(elastic_stores_test SOURCES stores_test.cpp LIBRARIES elastic_job LABEL integration TIMEOUT 150)
target_compile_definitions(elastic_stores_test PRIVATE TORCH_PEER="${PROJECT_SOURCE_DIR}/tests/store/torch_peer.py")
