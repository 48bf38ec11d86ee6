# A user's project. It has no C, and asks for no C++ standard.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(ROLLCALL_URL)
  include(FetchContent)
  FetchContent_Declare(rollcall GIT_REPOSITORY ${ROLLCALL_URL} GIT_TAG main)
  FetchContent_MakeAvailable(rollcall)
else()
  find_package(rollcall 0.1 REQUIRED)
endif()

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE rollcall::rollcall)

add_executable(store_only store_only.cpp)
target_link_libraries(store_only PRIVATE rollcall::store)

if(WITH_EXTRAS)
  enable_language(C)  # For Cap'n Proto's package.
  find_package(CapnProto CONFIG REQUIRED)
  find_package(spdlog CONFIG REQUIRED)
  add_executable(extras extras.cpp)
  target_link_libraries(extras PRIVATE rollcall::rollcall CapnProto::capnp spdlog::spdlog)
endif()

add_custom_target(say_hello COMMAND rollcall::cli run -n 2 -- $<TARGET_FILE:hello>)

if(WITH_PLUGIN)
  add_library(plugin MODULE plugin.cpp)
  add_library(host_object OBJECT plugin_host.cpp)
  target_link_libraries(plugin PRIVATE rollcall::rollcall)
  target_link_libraries(host_object PUBLIC rollcall::rollcall ${CMAKE_DL_LIBS})
  foreach(host IN ITEMS host exporting_host)
    add_executable(${host})
    target_link_libraries(${host} PRIVATE host_object)
  endforeach()
  set_target_properties(exporting_host PROPERTIES ENABLE_EXPORTS ON)
endif()
