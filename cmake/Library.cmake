# The public C++ API: liboctavo.so, and what lets another project find it in this build folder.

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp src/python/*.cpp)
add_library(octavo_api SHARED ${api_sources})
octavo_in_groups(0 octavo_api)
add_library(octavo::octavo ALIAS octavo_api)
target_include_directories(octavo_api PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(octavo_api PUBLIC cxx_std_20)
target_compile_definitions(octavo_api PRIVATE OCTAVO_PRIVATE_NAMES)
target_link_libraries(octavo_api PRIVATE octavo_options)
if(xla_ffi_header)
  target_sources(octavo_api PRIVATE src/python/xla/handler.cpp)
  set_source_files_properties(src/python/xla/handler.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${xla_headers}"
                              SKIP_UNITY_BUILD_INCLUSION ON)
endif()

# All else stays inside, so a program may have its own fmt, zlib or CUDA runtime.
set(exports ${PROJECT_SOURCE_DIR}/src/api/exports.map)
target_link_options(octavo_api PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
# Option structs grow between minor versions, so a program is compiled again for each.
set_target_properties(octavo_api PROPERTIES OUTPUT_NAME octavo EXPORT_NAME octavo LINK_DEPENDS ${exports}
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(CMakePackageConfigHelpers)
export(TARGETS octavo_api NAMESPACE octavo:: FILE octavo-config.cmake)
write_basic_package_version_file(octavo-config-version.cmake COMPATIBILITY AnyNewerVersion)
