cmake_minimum_required(VERSION 3.25)
project(octavo VERSION 0.1.0 DESCRIPTION "FP8 training and inference for language models" LANGUAGES C CXX)

set(OCTAVO_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO where nvcc is found")
option(OCTAVO_TESTS "Build the tests" ON)
option(OCTAVO_WERROR "Treat compiler warnings as errors" OFF)
option(OCTAVO_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compilers)
include(Dependencies)
include(Layer)

# Each layer may include only from those that it names here.
octavo_layer(core PUBLIC fmt::fmt)
octavo_layer(io PUBLIC octavo_core nlohmann_json::nlohmann_json PRIVATE PkgConfig::xxhash)
octavo_layer(text PUBLIC octavo_io PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc OpenMP::OpenMP_CXX)
octavo_layer(data PUBLIC octavo_text PRIVATE OpenMP::OpenMP_CXX)
include(src/rest.cmake OPTIONAL)

if(OCTAVO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
