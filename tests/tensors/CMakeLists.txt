rollcall_add_test(tensors_test SOURCES dlpack_test.cpp float16_test.cpp reduce_test.cpp shared_test.cpp tensor_test.cpp
                  LIBRARIES rollcall::rollcall spdlog::spdlog)

# The scripts set this variable for the integration stage.
set(torch_prefix $ENV{ROLLCALL_TORCH_PREFIX})
if(NOT torch_prefix)
  return()
endif()

# conda-forge keeps libtorch at the top of an environment, and pip inside the Python package.
file(GLOB torch_packages ${torch_prefix}/lib/python3*/site-packages/torch)
find_path(torch_headers ATen/core/Tensor.h PATHS ${torch_packages} ${torch_prefix} PATH_SUFFIXES include
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
foreach(name torch_cpu c10)
  find_library(${name}_library ${name} PATHS ${torch_prefix} ${torch_packages} PATH_SUFFIXES lib
               NO_DEFAULT_PATH NO_CACHE REQUIRED)
endforeach()
rollcall_add_test(libtorch_test SOURCES libtorch_test.cpp LABEL integration
                  LIBRARIES rollcall::rollcall ${torch_cpu_library} ${c10_library})
# These are searched last, so that the environment's other headers cannot replace those of the system.
target_compile_options(libtorch_test PRIVATE -idirafter${torch_headers})
target_link_options(libtorch_test PRIVATE LINKER:--allow-shlib-undefined)
