# The extension module, and all else that the wheel needs beside the Python files. pyproject.toml drives this.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.10 CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS src/arrays.cpp src/calls.cpp src/futures.cpp
                    src/groups.cpp src/handlers.cpp src/interpreter.cpp src/job.cpp src/module.cpp src/stores.cpp
                    src/values.cpp)
rollcall_set_options(_core)
target_link_libraries(_core PRIVATE rollcall::rollcall)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)  # Nothing of the static libraries is exported.

# The wheel carries Cap'n Proto, spdlog and fmt. An old-style run path also holds for what those load in turn.
set_target_properties(_core rollcall_cli PROPERTIES INSTALL_RPATH $ORIGIN/lib)
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
target_link_options(rollcall_cli PRIVATE LINKER:--disable-new-dtags)
install(TARGETS _core rollcall_cli RUNTIME DESTINATION rollcall LIBRARY DESTINATION rollcall)
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES MODULES $<TARGET_FILE:_core> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_INCLUDE_REGEXES "^lib(capnp|kj|spdlog|fmt)" PRE_EXCLUDE_REGEXES .)
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH ${library} real)  # A wheel has no symbolic links.
    file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/rollcall/lib RENAME ${name} TYPE FILE)
  endforeach()
]])
