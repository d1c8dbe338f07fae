# Finds what scripts/setup installs. Nothing is downloaded here.

find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(MPI COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(NOTICE "MPI is not installed, so this build will run as one process only. scripts/setup installs it")
endif()
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED) # as headers alone
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED) # likewise
pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# Makes the target octavo_NAME. It is static where the distribution allows, so that a copy of the program needs no
# more libraries, and hidden, so that libcurl keeps its own zlib and zstd.
function(octavo_small_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY NAMES lib${name}.a ${name} REQUIRED)
  add_library(octavo_${name} INTERFACE)
  target_include_directories(octavo_${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(octavo_${name} INTERFACE ${${name}_LIBRARY})
  target_link_options(octavo_${name} INTERFACE LINKER:--exclude-libs=lib${name}.a)
endfunction()

octavo_small_library(csv csv.h)
octavo_small_library(event event2/http.h)
octavo_small_library(expat expat.h)
octavo_small_library(z zlib.h)
octavo_small_library(zstd zstd.h)

if(OCTAVO_PARQUET)
  # The wheel has the C++11 ABI, like the distributions, and its libraries have only their versioned names.
  set(arrow_wheel ${PROJECT_SOURCE_DIR}/.deps/arrow/pyarrow)
  file(GLOB arrow_libraries CONFIGURE_DEPENDS ${arrow_wheel}/libarrow.so.* ${arrow_wheel}/libparquet.so.*)
  if(arrow_libraries)
    add_library(octavo_arrow INTERFACE)
    target_include_directories(octavo_arrow SYSTEM INTERFACE ${arrow_wheel}/include)
    target_link_libraries(octavo_arrow INTERFACE ${arrow_libraries})
  else()
    message(NOTICE "Arrow is not in .deps, so this build will not read Parquet. scripts/setup installs it")
  endif()
endif()

if(OCTAVO_HAS_CUDA)
  # Debian 12's CMake fails on toolkits that no longer have nvToolsExt, unless the project claims to be older.
  set(minimum_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(CUDAToolkit 12.8 REQUIRED)
  set(CMAKE_MINIMUM_REQUIRED_VERSION ${minimum_cmake})
  set(cudnn_wheel ${PROJECT_SOURCE_DIR}/.deps/cudnn-cu${CUDAToolkit_VERSION_MAJOR}/nvidia/cudnn)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${cudnn_wheel}/include ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${cudnn_wheel}/lib ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${PROJECT_SOURCE_DIR}/.deps/cudnn-frontend/include
            REQUIRED)
  set(nccl_wheel ${PROJECT_SOURCE_DIR}/.deps/nccl-cu${CUDAToolkit_VERSION_MAJOR}/nvidia/nccl)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_wheel}/include ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  find_library(NCCL_LIBRARY NAMES libnccl.so.2 HINTS ${nccl_wheel}/lib ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
  add_library(octavo_nvidia_headers INTERFACE)
  target_include_directories(octavo_nvidia_headers SYSTEM INTERFACE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR}
                             ${NCCL_INCLUDE_DIR})
  # Their libraries are loaded at run time. A wheel must not look in the folders of its build, which may be temporary.
  if(NOT SKBUILD)
    foreach(library ${CUDNN_LIBRARY} ${NCCL_LIBRARY} ${CUDA_cublasLt_LIBRARY} ${CUDA_nvrtc_LIBRARY})
      cmake_path(GET library PARENT_PATH folder)
      string(APPEND nvidia_library_path :${folder})
    endforeach()
  endif()
endif()
