if(OCTAVO_FUZZ)
  add_subdirectory(fuzz)
  return()
endif()

find_package(GTest REQUIRED)
add_compile_options(-O1) # the tests spend their time in the libraries, and take half as long to compile

# tests/NAME/*_test.cpp become the program test_NAME, which tests the layer of that name.
function(octavo_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(test_${name} ${sources})
  octavo_in_groups(0 test_${name})
  target_include_directories(test_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(test_${name} PRIVATE OCTAVO_FIXTURES="tests/fixtures")
  target_link_libraries(test_${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

octavo_test(core octavo_core)
octavo_test(io octavo_io)
octavo_test(text octavo_translate)
octavo_test(data octavo_data)
octavo_test(backend octavo_backend)
octavo_test(infer octavo_translate_engine octavo_backend)
octavo_test(train octavo_train)
octavo_test(compare octavo_compare)
octavo_test(api octavo::octavo)
target_compile_definitions(test_api PRIVATE
                           OCTAVO_PROGRAM="$<PATH:RELATIVE_PATH,$<TARGET_FILE:octavo>,${PROJECT_SOURCE_DIR}>")
add_dependencies(test_api octavo)
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp example)

# Lets the Python tests hand exact batches to the trainer, and read its gradients.
add_executable(test_driver driver/driver.cpp)
target_link_libraries(test_driver PRIVATE octavo_train)

# Lets them render chats, and see which tokens are answers.
add_executable(test_driver_text driver_text/driver.cpp)
target_link_libraries(test_driver_text PRIVATE octavo_text)

# Lets bench/paged_attention.py time the engine's attention beside other libraries'.
add_library(paged_attention MODULE ${PROJECT_SOURCE_DIR}/bench/paged_attention.cpp)
target_link_libraries(paged_attention PRIVATE octavo_infer octavo_backend)
target_link_options(paged_attention PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
