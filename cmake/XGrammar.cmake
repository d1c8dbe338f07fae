# XGrammar, as a static library, from the sources that scripts/setup unpacks. Its own CMakeLists.txt would bring
# link-time optimization, -Werror and its install rules.

set(xgrammar ${PROJECT_SOURCE_DIR}/.deps/xgrammar)
file(GLOB xgrammar_sources ${xgrammar}/cpp/*.cc ${xgrammar}/cpp/support/*.cc ${xgrammar}/cpp/converter_ext/*.cc)
if(NOT xgrammar_sources)
  message(FATAL_ERROR "XGrammar is not in .deps; scripts/setup installs it")
endif()
add_library(octavo_xgrammar STATIC ${xgrammar_sources})
target_include_directories(octavo_xgrammar SYSTEM PUBLIC ${xgrammar}/include ${xgrammar}/3rdparty/dlpack/include
                           PRIVATE ${xgrammar}/3rdparty/picojson)
# src/text/grammar/xgrammar_log.cpp takes its errors and warnings.
target_compile_definitions(octavo_xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0
                           XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_compile_options(octavo_xgrammar PRIVATE -w)
set_target_properties(octavo_xgrammar PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden
                      EXPORT_COMPILE_COMMANDS OFF)
# Making masks is on the path of every step. The rest runs once for a grammar, and builds in half the time like this.
set(xgrammar_converters ${xgrammar_sources})
list(FILTER xgrammar_converters INCLUDE REGEX "(converter|converter_ext/.*|structural_tag|grammar_parser|testing)\\.cc$")
set_source_files_properties(${xgrammar_converters} PROPERTIES COMPILE_OPTIONS -Og)
target_compile_options(octavo_xgrammar PRIVATE $<$<CONFIG:Release>:-O2>)
