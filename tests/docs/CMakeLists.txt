rollcall_add_test(docs_test SOURCES docs_test.cpp LABEL slow TIMEOUT 300)
target_compile_definitions(docs_test PRIVATE ROLLCALL_COMPILER="${CMAKE_CXX_COMPILER}"
                           ROLLCALL_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
