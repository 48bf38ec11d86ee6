foreach(case find_package pkg_config deb fetch_content)
  add_test(NAME Packaging.${case}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${case} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(Packaging.${case} PROPERTIES LABELS packaging TIMEOUT 900 SKIP_RETURN_CODE 77
                       ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endforeach()
# It compiles the libraries again, so it starts first.
set_tests_properties(Packaging.fetch_content PROPERTIES COST 1000)

# Never built: it shows the consumer's sources to clang-tidy.
add_library(consumer_sources OBJECT EXCLUDE_FROM_ALL consumer/extras.cpp consumer/plugin.cpp consumer/plugin_host.cpp
            consumer/store_only.cpp)
target_link_libraries(consumer_sources PRIVATE rollcall CapnProto::capnp spdlog::spdlog)
set_target_properties(consumer_sources PROPERTIES UNITY_BUILD OFF)
