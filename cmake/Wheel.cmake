# Under pip nobody has run scripts/setup, so this does its work, as far as that needs no root.

execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup-for-pip OUTPUT_VARIABLE settings RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "What the build needs could not be installed; the cause is above")
endif()
cmake_language(EVAL CODE "${settings}")
set(OCTAVO_TESTS OFF)
