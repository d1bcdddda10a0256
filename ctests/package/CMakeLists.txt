# A user's project. It finds the installed package, or fetches the sources if GIT_URL is set.
cmake_minimum_required(VERSION 3.20)
project(user LANGUAGES C)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(odla_rs GIT_REPOSITORY "${GIT_URL}" GIT_TAG "${GIT_TAG}")
  FetchContent_MakeAvailable(odla_rs)
else()
  find_package(odla_rs 0.1 REQUIRED)
endif()

add_executable(shared classify.c)
target_link_libraries(shared PRIVATE odla::rs)
add_executable(static classify.c)
target_link_libraries(static PRIVATE odla::rs_static)
