# Under pip nobody has run scripts/setup, so this does its work, as far as that needs no root.
# pyproject.toml has it run before project(), which would stop at a missing compiler without naming its package.

include_guard(GLOBAL)
execute_process(COMMAND ${CMAKE_SOURCE_DIR}/scripts/setup-for-pip OUTPUT_VARIABLE settings RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "What the build needs could not be installed; the cause is above")
endif()
cmake_language(EVAL CODE "${settings}")
set(OCTAVO_TESTS OFF)
