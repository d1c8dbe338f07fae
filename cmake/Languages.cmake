# Writes <language_table.h> from ICU. That is done as CMake configures, so that clang-tidy finds it before any build.
set(generator ${CMAKE_CURRENT_LIST_DIR}/language_table.cpp)
set(table ${PROJECT_BINARY_DIR}/generated/language_table.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator})
if(${generator} IS_NEWER_THAN ${table})
  try_run(status compiled SOURCES ${generator} NO_CACHE LINK_LIBRARIES ICU::uc COMPILE_OUTPUT_VARIABLE errors
          RUN_OUTPUT_VARIABLE text)
  if(NOT compiled OR NOT status EQUAL 0)
    message(FATAL_ERROR "The table of languages could not be written: ${errors}${text}")
  endif()
  file(WRITE ${table} "${text}")
endif()
target_include_directories(octavo_translate SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
