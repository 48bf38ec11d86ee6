# How the project's own targets are declared.

set(ROLLCALL_GENERATED_DIR ${PROJECT_BINARY_DIR}/generated)

# Builds every generated header and nothing else, which is all that clang-tidy needs.
add_custom_target(rollcall_generated)

# Linking dozens of test programs takes a fraction of the time with mold.
if(PROJECT_IS_TOP_LEVEL AND ROLLCALL_BUILD_TESTS)
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=mold ROLLCALL_HAVE_MOLD)
  if(ROLLCALL_HAVE_MOLD)
    add_link_options(-fuse-ld=mold)
  endif()
endif()

# The language level and warnings of everything built here.
function(rollcall_set_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${ROLLCALL_WERROR}>:-Werror>)
  # GCC 12 reports both inside std::string and std::optional when it optimises.
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-restrict>")
  if(CMAKE_UNITY_BUILD)  # GCC then takes each source for a header, where private types would be a fault.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")  # GCC builds sooner if it collects no garbage below 1 GB.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1000000>)
  endif()
endfunction()

# For a program whose own code is never hot. Under a sanitizer, optimising it only lengthens the build. So does
# writing out each of AddressSanitizer's checks in place, where a call makes the same check.
function(rollcall_build_quickly_if_sanitized target)
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
    target_compile_options(${target} PRIVATE -O0
                           $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  endif()
endfunction()

# Lets a target include the private headers, as "layer/file.h" and "schema/file.capnp.h".
function(rollcall_use_internals target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${ROLLCALL_GENERATED_DIR})
endfunction()

# For all code that goes into the libraries.
function(rollcall_set_library_options target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  rollcall_set_options(${target})
  rollcall_use_internals(${target})
endfunction()

# A library that users link as rollcall::<exported_name>. Each layer adds its sources to one.
function(rollcall_add_library target exported_name)
  add_library(${target})
  add_library(rollcall::${exported_name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${exported_name} VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  rollcall_set_library_options(${target})
endfunction()

# Compiles <name>.capnp, from the current source folder, into a target. Its header is "schema/<name>.capnp.h".
# Generated code needs the exact library version, so none is checked in.
function(rollcall_add_schema target name)
  set(output ${ROLLCALL_GENERATED_DIR}/schema)
  file(MAKE_DIRECTORY ${output})
  list(TRANSFORM CAPNP_INCLUDE_DIRECTORY PREPEND -I OUTPUT_VARIABLE imports)
  add_custom_command(
    OUTPUT ${output}/${name}.capnp.c++ ${output}/${name}.capnp.h
    COMMAND ${CAPNP_EXECUTABLE} compile -o${CAPNPC_CXX_EXECUTABLE}:${output} ${imports}
            --src-prefix=${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.capnp
    DEPENDS ${name}.capnp
    VERBATIM)
  add_custom_target(${target}_${name}_schema DEPENDS ${output}/${name}.capnp.h)
  add_dependencies(${target} ${target}_${name}_schema)
  add_dependencies(rollcall_generated ${target}_${name}_schema)
  target_sources(${target} PRIVATE ${output}/${name}.capnp.c++)
  set_source_files_properties(${output}/${name}.capnp.c++ TARGET_DIRECTORY ${target} PROPERTIES GENERATED ON)
endfunction()

# Under CMAKE_UNITY_BUILD, makes one unit of each folder's sources, for every target in or below `directory`.
# Private names therefore need to be unique within a folder, and no further.
function(rollcall_group_by_folder directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.(cpp|c\\+\\+)$")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory} NORMALIZE)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(MAKE_C_IDENTIFIER "${folder}" group)
      if(source MATCHES "\\.capnp\\.c\\+\\+$")
        set(group generated)
      endif()
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    rollcall_group_by_folder(${child})
  endforeach()
endfunction()
