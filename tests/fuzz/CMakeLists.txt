# NAME_fuzzer.cpp becomes a program, and the test NAME that runs it on seeds/NAME and NAME.dict.

set(OCTAVO_FUZZ_SECONDS 60 CACHE STRING "How long each fuzzer runs")
add_custom_target(fuzzers)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzzer.cpp)
foreach(source IN LISTS sources)
  string(REPLACE _fuzzer.cpp "" name ${source})
  add_executable(${name}_fuzzer ${source})
  target_include_directories(${name}_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_fuzzer PRIVATE octavo_data)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)

  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/corpus/${name})
  file(GLOB seeds CONFIGURE_DEPENDS seeds/${name})
  file(GLOB dictionary CONFIGURE_DEPENDS ${name}.dict)
  list(TRANSFORM dictionary PREPEND -dict=)
  add_test(NAME ${name} COMMAND ${name}_fuzzer -max_total_time=${OCTAVO_FUZZ_SECONDS} -timeout=10 -verbosity=0
                                -print_final_stats=1 ${dictionary} corpus/${name} ${seeds})
endforeach()

target_link_libraries(config_fuzzer PRIVATE octavo_model)
target_sources(upload_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/src/serve/http/multipart.cpp) # and not the whole engine
target_compile_definitions(workbook_fuzzer
                           PRIVATE OCTAVO_WORKBOOK="${PROJECT_SOURCE_DIR}/tests/fixtures/table-rows/pairs.xlsx")
