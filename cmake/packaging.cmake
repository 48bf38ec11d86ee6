# What `cmake --install` and `cpack` produce.
#
# The installed package reaches its dependencies through pkg-config alone. Cap'n Proto's own CMake package
# fails in a project without C, and when it is loaded twice, so loading it is left to the user.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rollcall)
set(pkgconfig_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Sets `modules` and `flags` to what a target links, in pkg-config's terms.
function(rollcall_list_dependencies target)
  set(modules "")
  set(flags "")
  get_target_property(libraries ${target} LINK_LIBRARIES)
  foreach(library IN LISTS libraries)
    if(library MATCHES "^CapnProto::(.+)")
      list(APPEND modules "${CMAKE_MATCH_1} = ${CapnProto_VERSION}")  # It has no stable binary interface.
    elseif(library MATCHES "^OpenSSL::(.+)")
      string(TOLOWER lib${CMAKE_MATCH_1} module)
      list(APPEND modules ${module})
    elseif(library STREQUAL "spdlog::spdlog")
      list(APPEND modules spdlog)
    elseif(library STREQUAL "Threads::Threads")
      list(APPEND flags -pthread)
    elseif(library STREQUAL CMAKE_DL_LIBS)
      list(APPEND flags -l${library})
    elseif(NOT library MATCHES "^(rollcall_store$|::@)")  # "::@" marks a link that another folder added.
      message(FATAL_ERROR "cmake/packaging.cmake has no pkg-config name for ${library}, which ${target} links")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES modules)
  set(modules "${modules}" PARENT_SCOPE)
  set(flags "${flags}" PARENT_SCOPE)
endfunction()

# Installs a library with its <pc_name>.pc. Further arguments are the project's other .pc files that it needs.
function(rollcall_install_library target pc_name description)
  rollcall_list_dependencies(${target})
  get_target_property(type ${target} TYPE)
  set(requires ${ARGN})
  if(type STREQUAL STATIC_LIBRARY)
    list(APPEND requires ${modules})
    get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
    list(TRANSFORM links REPLACE "^.<LINK_ONLY:.*::.*" "$<BUILD_INTERFACE:\\0>")
    list(APPEND links $<INSTALL_INTERFACE:$<LINK_ONLY:PkgConfig::ROLLCALL_DEPENDENCIES>>)
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${links}")
    set(ROLLCALL_MODULES ${ROLLCALL_MODULES} ${modules} PARENT_SCOPE)
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} EXPORT rollcall)

  get_property(definitions TARGET ${target} PROPERTY INTERFACE_COMPILE_DEFINITIONS)
  list(TRANSFORM definitions PREPEND -D)
  list(JOIN definitions " " definitions)
  list(JOIN requires ", " requires)
  list(JOIN flags " " flags)
  file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/rollcall.pc.in ${pc_name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${pc_name}.pc DESTINATION ${pkgconfig_dir})
endfunction()

set(ROLLCALL_MODULES "")
rollcall_install_library(rollcall_store rollcall-store "The key-value stores of rollcall")
rollcall_install_library(rollcall rollcall "${PROJECT_DESCRIPTION}" "rollcall-store = ${PROJECT_VERSION}")
list(REMOVE_DUPLICATES ROLLCALL_MODULES)
string(REPLACE " " "" ROLLCALL_MODULES "${ROLLCALL_MODULES}")

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(rollcall_cli PROPERTIES EXPORT_NAME cli)
if(BUILD_SHARED_LIBS)
  set_target_properties(rollcall_cli PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
endif()
set_target_properties(rollcall_store rollcall rollcall_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS rollcall_cli EXPORT rollcall)

install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY schema DESTINATION ${CMAKE_INSTALL_DATADIR}/rollcall FILES_MATCHING PATTERN *.capnp)
install(FILES README.md CONTRIBUTING.md TYPE DOC OPTIONAL)
install(DIRECTORY docs TYPE DOC)

install(EXPORT rollcall NAMESPACE rollcall:: FILE rollcall-targets.cmake DESTINATION ${package_dir})
configure_file(cmake/rollcall-config.cmake.in rollcall-config.cmake @ONLY)
write_basic_package_version_file(rollcall-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/rollcall-config.cmake ${PROJECT_BINARY_DIR}/rollcall-config-version.cmake
        DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The rollcall project")
  set(CPACK_PACKAGE_DESCRIPTION "The libraries, their headers and schemas, and the rollcall command.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libcapnp-dev, libspdlog-dev, libssl-dev, pkgconf | pkg-config")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS capnproto)
  if(ROLLCALL_HAS_ETCD)
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libcurl4)  # EtcdStore loads it when it is first used.
  endif()
  include(CPack)
endif()
