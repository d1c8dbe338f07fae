# A project of its own, which uses a build of Octavo:
#   cmake -S examples/cpp -B build-example -G Ninja -Doctavo_DIR="$PWD/build" && cmake --build build-example
cmake_minimum_required(VERSION 3.25)
project(octavo_example LANGUAGES CXX)

if(NOT TARGET octavo::octavo)
  find_package(octavo REQUIRED)
endif()

add_executable(toy_translator toy_translator.cpp)
target_link_libraries(toy_translator PRIVATE octavo::octavo)
