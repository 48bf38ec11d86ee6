cmake_minimum_required(VERSION 3.22)
# C is enabled because Debian's Cap'n Proto package probes libatomic with the C compiler.
project(rollcall VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "A lightweight C++20 RPC framework with a worker registry")

option(ROLLCALL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ROLLCALL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(ROLLCALL_BUILD_BENCH "Build the benchmarks" OFF)
option(ROLLCALL_BUILD_FUZZERS "Build the libFuzzer targets, which need Clang" OFF)
option(ROLLCALL_BUILD_PYTHON "Build the Python module; pip sets this" OFF)
option(ROLLCALL_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(ROLLCALL_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")  # As fast here, and builds sooner.
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
if(NOT DEFINED CMAKE_UNITY_BUILD)  # A full build is much quicker so, and it is the kind that CI tests.
  set(CMAKE_UNITY_BUILD ON)
endif()

find_package(Threads REQUIRED)
if(NOT TARGET CapnProto::capnp)  # Its package cannot be loaded twice, and a parent project may have done so.
  find_package(CapnProto CONFIG REQUIRED)
endif()
find_package(spdlog CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)

include(GNUInstallDirs)
include(cmake/targets.cmake)

rollcall_add_library(rollcall_store store)
target_link_libraries(rollcall_store PUBLIC Threads::Threads
                      PRIVATE CapnProto::capnp CapnProto::kj-async spdlog::spdlog OpenSSL::SSL OpenSSL::Crypto)
rollcall_add_library(rollcall rollcall)
target_link_libraries(rollcall PUBLIC rollcall_store PRIVATE CapnProto::capnp-rpc)

# The part of that library whose speed matters little to a call. Optimising it for size makes a small program a tenth smaller.
add_library(rollcall_cold OBJECT)
rollcall_set_library_options(rollcall_cold)
target_compile_options(rollcall_cold PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-Os>)
target_link_libraries(rollcall_cold PRIVATE rollcall_store CapnProto::capnp-rpc)
add_dependencies(rollcall_cold rollcall_generated)
target_sources(rollcall PRIVATE $<TARGET_OBJECTS:rollcall_cold>)

add_subdirectory(schema)
add_subdirectory(src/base)
add_subdirectory(src/net)
add_subdirectory(src/store)
add_subdirectory(src/rendezvous)
add_subdirectory(src/membership)
add_subdirectory(src/rpc)
add_subdirectory(src/cli)

if(ROLLCALL_INSTALL)
  include(cmake/packaging.cmake)
endif()
if(ROLLCALL_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(ROLLCALL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ROLLCALL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(ROLLCALL_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(ROLLCALL_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()

if(CMAKE_UNITY_BUILD)
  rollcall_group_by_folder(${PROJECT_SOURCE_DIR})
endif()
