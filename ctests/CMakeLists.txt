# Each C or C++ file here is one test program, built as the oldest language that the header serves.
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
# CMake would otherwise keep the compiler quiet about the headers of an imported library.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Werror -pedantic)
add_compile_definitions(_GNU_SOURCE DIGITS_DIR="${PROJECT_SOURCE_DIR}/examples/digits")

function(add_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${ARGN} Threads::Threads m)
  add_dependencies(${name} test_modules)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

# The extension libraries and TVM modules that the tests load. None links to the library.
add_compile_definitions(MODULES="${CMAKE_CURRENT_BINARY_DIR}/modules")
add_custom_target(test_modules)
function(add_module name source)
  add_library(${name} MODULE modules/${source})
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY modules)
  add_dependencies(test_modules ${name})
endfunction()
add_module(extension extension.c)
add_module(extension_future extension.c VERSION=99)
add_module(extension_lacking extension.c LACKING)
add_module(extension_shifted extension.c OFFSET=100)
add_module(tvm_c tvm_module.c)
add_module(tvm_llvm tvm_module.c LLVM)

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
list(FILTER sources EXCLUDE REGEX "/unloading\\.c$")
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_program(${name} ${source} odla::rs)
endforeach()

target_link_libraries(gpu PRIVATE ${CMAKE_DL_LIBS})
set_tests_properties(gpu PROPERTIES SKIP_RETURN_CODE 77)

if(NOT only_shared)
  add_program(running_static running.c odla::rs_static)
  add_program(tvm_static tvm_micro.c odla::rs_static)
endif()

# This one opens the library itself.
add_program(unloading unloading.c ${CMAKE_DL_LIBS})
add_dependencies(unloading odla_rs_cargo)
target_include_directories(unloading PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_compile_definitions(unloading PRIVATE LIBRARY="$<TARGET_FILE:odla::rs>")

add_test(NAME symbols COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/symbols.sh" "$<TARGET_FILE:odla::rs>"
                              "${PROJECT_SOURCE_DIR}/include/ODLA/odla.h")

if(TARGET odla_rs_versioned)
  add_test(NAME package COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/package.sh" "${PROJECT_BINARY_DIR}"
                                "$<TARGET_FILE:odla::rs>")
  get_filename_component(cmake_folder "${CMAKE_COMMAND}" DIRECTORY)
  set_tests_properties(package PROPERTIES ENVIRONMENT "PATH=${cmake_folder}:$ENV{PATH}" COST 100)
endif()

# Benchmarks, which are built with the tests so that they keep compiling.
add_executable(overhead ../benches/overhead.c)
target_link_libraries(overhead PRIVATE odla::rs)
add_executable(ports_benchmark ../benches/ports.cpp)
target_link_libraries(ports_benchmark PRIVATE odla::rs)
add_executable(statics_benchmark ../benches/statics.c)
target_link_libraries(statics_benchmark PRIVATE odla::rs)
add_executable(executors_benchmark ../benches/executors.c)
target_link_libraries(executors_benchmark PRIVATE odla::rs Threads::Threads)
add_executable(memory_benchmark ../benches/memory.c)
target_link_libraries(memory_benchmark PRIVATE odla::rs)
