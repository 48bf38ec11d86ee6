rollcall_add_test(rendezvous_test SOURCES open_test.cpp plan_test.cpp LIBRARIES rollcall::rollcall)

# Debian installs pmix.h, with libopenmpi-dev, outside the compiler's search path.
find_path(ROLLCALL_PMIX_INCLUDE_DIR pmix.h PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/pmix2/include)
if(ROLLCALL_PMIX_INCLUDE_DIR AND NOT ROLLCALL_CORE_TESTS_ONLY)
  add_library(pmix_abi_check OBJECT pmix_abi_check.cpp)
  rollcall_set_options(pmix_abi_check)
  rollcall_use_internals(pmix_abi_check)
  target_include_directories(pmix_abi_check SYSTEM PRIVATE ${ROLLCALL_PMIX_INCLUDE_DIR})
endif()
