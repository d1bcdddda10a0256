# The rules for `cmake --install` and `cpack`. docs/install.md lists what they give.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(staging "${PROJECT_BINARY_DIR}/package")
set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/odla_rs")

# Cargo makes one file of each kind and no links, so its shared library can have no version in its
# SONAME. The one to install is linked from the same archive, and exports the same symbols.
add_custom_command(OUTPUT "${staging}/exports.map" "${staging}/exports.flags"
  COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DLIBRARY=${library_dir}/libodla_rs.so"
          "-DSTEM=${staging}/exports" -P "${CMAKE_CURRENT_LIST_DIR}/exports.cmake"
  DEPENDS odla_rs_cargo "${library_dir}/libodla_rs.so" "${CMAKE_CURRENT_LIST_DIR}/exports.cmake"
  VERBATIM)
add_library(odla_rs_versioned SHARED "${staging}/exports.map")
set_target_properties(odla_rs_versioned PROPERTIES
  OUTPUT_NAME odla_rs EXPORT_NAME rs LIBRARY_OUTPUT_DIRECTORY "${staging}" LINKER_LANGUAGE C
  VERSION ${PROJECT_VERSION}
  # Every release runs the programs of all earlier ones, so this does not follow the version.
  SOVERSION 0)
target_link_libraries(odla_rs_versioned PRIVATE odla::rs_static)
target_link_options(odla_rs_versioned PRIVATE
  "@${staging}/exports.flags" "LINKER:--version-script=${staging}/exports.map"
  "LINKER:--gc-sections,--as-needed,--build-id,-z,nodelete,-z,noexecstack,-z,relro,-z,now")

# CMake 4.5 asks which target makes a file that is only a by-product.
set(made_by_cargo "")
if(CMAKE_VERSION VERSION_GREATER_EQUAL 4.5)
  set(made_by_cargo BUILD_DEPENDS odla_rs_cargo)
endif()

install(TARGETS odla_rs_versioned EXPORT odla_rs INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES "${library_dir}/libodla_rs.a" TYPE LIB ${made_by_cargo})
install(DIRECTORY include/ODLA TYPE INCLUDE)
install(FILES LICENSE README.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE)

# The names of other backends, in a folder that the loader searches only when it is told to. They are
# links, so a process holds one library whichever it asks for. A program that is linked through one
# asks for our SONAME, which is therefore here too.
file(MAKE_DIRECTORY "${staging}/compat")
foreach(name dnnl.so dnnl_interpreter.so popart.so tensorrt.so rs.so.0)
  file(CREATE_LINK ../../libodla_rs.so.0 "${staging}/compat/libodla_${name}" SYMBOLIC)
endforeach()
install(DIRECTORY "${staging}/compat" DESTINATION "${CMAKE_INSTALL_LIBDIR}/odla_rs")

install(PROGRAMS "${library_dir}/odla" TYPE BIN ${made_by_cargo})
# CMake strips only what it linked itself.
install(CODE "
  if(CMAKE_INSTALL_DO_STRIP)
    get_filename_component(folder \"${CMAKE_INSTALL_BINDIR}\" ABSOLUTE
                           BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
    execute_process(COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${folder}/odla\")
  endif()")

# The command writes its own completions, so it must run on this machine.
function(install_completions shell file folder)
  add_custom_command(OUTPUT "${staging}/${file}"
    COMMAND "${library_dir}/odla" completions ${shell} > "${staging}/${file}"
    DEPENDS odla_rs_cargo "${library_dir}/odla" VERBATIM)
  add_custom_target(odla_rs_${shell} ALL DEPENDS "${staging}/${file}")
  install(FILES "${staging}/${file}" DESTINATION "${CMAKE_INSTALL_DATADIR}/${folder}")
endfunction()
if(NOT CMAKE_CROSSCOMPILING)
  install_completions(bash odla bash-completion/completions)
  install_completions(zsh _odla zsh/site-functions)
  install_completions(fish odla.fish fish/vendor_completions.d)
endif()

install(EXPORT odla_rs NAMESPACE odla:: FILE odla_rs-targets.cmake DESTINATION "${config_dir}")
configure_package_config_file(cmake/odla_rs-config.cmake.in "${staging}/odla_rs-config.cmake"
  INSTALL_DESTINATION "${config_dir}" PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file("${staging}/odla_rs-config-version.cmake"
  COMPATIBILITY AnyNewerVersion)
install(FILES "${staging}/odla_rs-config.cmake" "${staging}/odla_rs-config-version.cmake"
        DESTINATION "${config_dir}")

# Its paths lead from the file itself, so that they hold for any `--prefix` and in a moved tree.
set(pkgconfig_dir "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
file(RELATIVE_PATH to_prefix "${pkgconfig_dir}" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH to_headers "${pkgconfig_dir}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN static_flags " " private_flags)
configure_file(cmake/odla_rs.pc.in "${staging}/odla_rs.pc" @ONLY)
install(FILES "${staging}/odla_rs.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(top_level)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_NAME odla-rs)
  set(CPACK_PACKAGE_CONTACT "The odla-rs developers" CACHE STRING "The maintainer of the .deb")
  set(CPACK_PACKAGE_DESCRIPTION "The libraries, the C and C++ headers, and the odla command.")
  set(CPACK_PACKAGE_FILE_NAME "odla-rs-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
  set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
  # Debian's own tool also finds the oldest versions that will do.
  find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
  if(DPKG_SHLIBDEPS)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  else()
    set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6, libgcc-s1")
  endif()
  include(CPack)
endif()
