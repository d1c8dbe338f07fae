# Language standards and flags, and the decision whether CUDA is built.

option(OCTAVO_FUZZ "Build the libFuzzer programs in place of the tests; needs Clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_program(OCTAVO_CCACHE ccache)
if(OCTAVO_CCACHE)
  # With relative paths, another checkout's build finds these objects, and so does pip's.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${OCTAVO_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Without contraction, the CPU back end's own loops give the same bits on every processor.
set(cxx_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno
              -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND cxx_flags -Wno-restrict) # GCC 12 sees overlaps in std::string that are not there
endif()
if(OCTAVO_WERROR)
  list(APPEND cxx_flags -Werror)
endif()
if(OCTAVO_SANITIZE)
  list(APPEND cxx_flags -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(OCTAVO_FUZZ)
  list(APPEND cxx_flags -fsanitize=fuzzer-no-link)
  # Installing this Clang's OpenMP would remove any other version's. So it ignores the pragmas, and borrows GCC's
  # library and header, less the arguments of the malloc attribute there.
  execute_process(COMMAND g++ -print-file-name= OUTPUT_VARIABLE gcc_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(OpenMP_CXX_FLAGS "-idirafter${gcc_folder}include '-D__malloc__(...)=__malloc__'" CACHE STRING "")
  set(OpenMP_CXX_LIB_NAMES gomp CACHE STRING "")
  set(OpenMP_gomp_LIBRARY ${gcc_folder}libgomp.so CACHE FILEPATH "")
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>")

# scripts/cuda.sh puts a toolkit in .deps only where the machine's own will not do, so that one comes first.
if(OCTAVO_CUDA AND NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(nvcc nvcc HINTS ${PROJECT_SOURCE_DIR}/.deps/cuda/nvidia/cu13/bin
               PATHS $ENV{CUDA_HOME}/bin /usr/local/cuda/bin NO_CACHE)
  if(nvcc)
    set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "CUDA compiler" FORCE)
  endif()
endif()

set(OCTAVO_HAS_CUDA ${OCTAVO_CUDA})
if(OCTAVO_CUDA STREQUAL "AUTO")
  if(CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    set(OCTAVO_HAS_CUDA ON)
  else()
    set(OCTAVO_HAS_CUDA OFF)
  endif()
endif()

if(OCTAVO_HAS_CUDA)
  # CMake 3.25 rejects "90a" in CMAKE_CUDA_ARCHITECTURES, so the targets become flags here.
  set(OCTAVO_CUDA_TARGETS "90a" CACHE STRING "Compute capabilities to build for, such as 80;89;90a;100;120")
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None) # CUDA::cudart_static links it, and works on a path with spaces too
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # unknown to CMake 3.25.1
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(cuda_flags --expt-relaxed-constexpr -lineinfo -Xcompiler=-Wall)
  foreach(target IN LISTS OCTAVO_CUDA_TARGETS)
    list(APPEND cuda_flags -gencode=arch=compute_${target},code=sm_${target})
  endforeach()
  if(OCTAVO_WERROR)
    list(APPEND cuda_flags -Werror=all-warnings)
  endif()
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
endif()
