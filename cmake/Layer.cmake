# octavo_layer(backend/cpu PUBLIC ... PRIVATE ...) builds src/backend/cpu as the library octavo_backend_cpu.
function(octavo_layer folder)
  string(REPLACE "/" "_" name octavo_${folder})
  set(root ${PROJECT_SOURCE_DIR}/src/${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${root}/*.cpp ${root}/*.cu ${root}/vendor/*.cpp ${root}/jinja/*.cpp
       ${root}/formats/*.cpp ${root}/objectives/*.cpp ${root}/guard/*.cpp ${root}/report/*.cpp
       ${root}/hopper/*.cu ${root}/hopper/*.cpp)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} ${ARGN})
endfunction()
