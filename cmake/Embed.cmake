# Gives a target the header <page_files.h>, which holds the text files of a folder. It is written as CMake configures,
# so that clang-tidy finds it before any build.
function(octavo_embed_page target folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(entries "")
  foreach(file IN LISTS files)
    cmake_path(GET file FILENAME name)
    file(READ ${file} content)
    string(APPEND entries "{\"${name}\", R\"octavo(${content})octavo\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/${target}/page_files.h @ONLY CONTENT [[
#pragma once
#include <string_view>
#include <utility>
constexpr std::pair<std::string_view, std::string_view> kPageFiles[] = {
@entries@};
]])
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded/${target})
endfunction()
