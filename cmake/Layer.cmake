# Most of a small file's time goes to the headers that it shares with its neighbours, for the compiler and for clang-tidy
# alike. So each of these targets is compiled as one file, and the private names of its files must differ.
function(octavo_as_one_file)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ${OCTAVO_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# octavo_layer(backend/cpu PUBLIC ... PRIVATE ...) builds src/backend/cpu as the library octavo_backend_cpu.
function(octavo_layer folder)
  string(REPLACE "/" "_" name octavo_${folder})
  set(root ${PROJECT_SOURCE_DIR}/src/${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${root}/*.cpp ${root}/*.cu ${root}/vendor/*.cpp ${root}/jinja/*.cpp
       ${root}/formats/*.cpp ${root}/objectives/*.cpp ${root}/guard/*.cpp ${root}/report/*.cpp
       ${root}/plan/*.cpp ${root}/hopper/*.cu ${root}/hopper/*.cpp)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} ${ARGN})
endfunction()
