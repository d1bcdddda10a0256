cmake_minimum_required(VERSION 3.20)

file(STRINGS Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(odla_rs VERSION ${version} LANGUAGES C
        DESCRIPTION "Builds, compiles and runs neural networks on the CPU, behind the ODLA C API")

set(ODLA_LIBRARY_DIR "" CACHE PATH "A folder with what cargo built, to use instead of running it")
string(COMPARE EQUAL "${PROJECT_SOURCE_DIR}" "${CMAKE_SOURCE_DIR}" top_level)
option(ODLA_BUILD_TESTS "Build the C and C++ tests" ${top_level})
option(ODLA_BUILD_EXAMPLES "Build the C examples" ${top_level})
option(ODLA_INSTALL "Add the rules for installing and packaging" ${top_level})

# Cargo knows what is out of date, so it runs in every build. Only Debug is left unoptimised.
set(only_shared OFF)
if(ODLA_LIBRARY_DIR)
  set(library_dir "${ODLA_LIBRARY_DIR}")
  add_custom_target(odla_rs_cargo)
  if(NOT EXISTS "${library_dir}/libodla_rs.a")
    set(only_shared ON)
  endif()
else()
  find_program(CARGO cargo PATHS "$ENV{HOME}/.cargo/bin" REQUIRED)
  set(target_dir "${PROJECT_SOURCE_DIR}/target")
  if(NOT "$ENV{CARGO_TARGET_DIR}" STREQUAL "")
    get_filename_component(target_dir "$ENV{CARGO_TARGET_DIR}" ABSOLUTE
                           BASE_DIR "${PROJECT_SOURCE_DIR}")
  endif()
  if(CMAKE_BUILD_TYPE STREQUAL "Debug")
    set(profile dev)
    set(library_dir "${target_dir}/debug")
  else()
    set(profile release)
    set(library_dir "${target_dir}/release")
  endif()
  add_custom_target(odla_rs_cargo ALL
    COMMAND "${CARGO}" build --locked --profile ${profile} --target-dir "${target_dir}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    BYPRODUCTS "${library_dir}/libodla_rs.so" "${library_dir}/libodla_rs.a" "${library_dir}/odla"
    USES_TERMINAL VERBATIM)
endif()

find_package(Threads REQUIRED)

# odla::rs is the shared library, and odla::rs_static the static one.
add_library(odla::rs SHARED IMPORTED GLOBAL)
set_target_properties(odla::rs PROPERTIES
  IMPORTED_LOCATION "${library_dir}/libodla_rs.so"
  IMPORTED_SONAME libodla_rs.so)

add_library(odla::rs_static STATIC IMPORTED GLOBAL)
set_target_properties(odla::rs_static PROPERTIES IMPORTED_LOCATION "${library_dir}/libodla_rs.a")

# What a program needs besides the archive. TVM modules look these functions up in the program.
set(static_flags -pthread -ldl -lm)
foreach(function TVMAPISetLastError TVMBackendAllocWorkspace TVMBackendFreeWorkspace
        TVMBackendGetFuncFromEnv TVMBackendParallelBarrier TVMBackendParallelLaunch TVMFuncCall)
  list(APPEND static_flags "-Wl,--undefined=${function},--export-dynamic-symbol=${function}")
endforeach()
target_link_libraries(odla::rs_static INTERFACE ${static_flags})

foreach(library odla::rs odla::rs_static)
  target_include_directories(${library} INTERFACE "${PROJECT_SOURCE_DIR}/include")
  add_dependencies(${library} odla_rs_cargo)
endforeach()

if(ODLA_INSTALL AND NOT only_shared)
  include(cmake/install.cmake)
endif()

if(ODLA_BUILD_TESTS)
  enable_language(CXX)
  enable_testing()
  add_subdirectory(ctests)
endif()

if(ODLA_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
