# Most of a small file's time goes to the headers that it shares with its neighbours, for the compiler and for clang-tidy
# alike. So these targets' files are compiled in groups, and their private names must differ. A group is small enough
# that an edit reaches its tests within half a minute; a size of 0 makes one of all.
function(octavo_in_groups size)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ${OCTAVO_UNITY} UNITY_BUILD_BATCH_SIZE ${size})
endfunction()

# Folders that are not part of the library above them: libraries of their own, and modules that are loaded on demand.
set(separate_folders backend/cpu backend/cuda translate/engine data/parquet parallel/mpi)

# octavo_layer(backend/cpu PUBLIC ... PRIVATE ...) builds src/backend/cpu as the library octavo_backend_cpu.
function(octavo_layer folder)
  string(REPLACE "/" "_" name octavo_${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/${folder}/*.cpp src/${folder}/*.cu)
  foreach(other IN LISTS separate_folders)
    if(NOT other STREQUAL folder)
      list(FILTER sources EXCLUDE REGEX ^src/${other}/)
    endif()
  endforeach()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} ${ARGN})
endfunction()
