# Lists the files of src/model/arch/families in a header, so that a new model family is one new file.
file(GLOB family_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/model/arch/families/*.cpp)
list(TRANSFORM family_files REPLACE ".*/(.*)\\.cpp" "\\1()" OUTPUT_VARIABLE families)
list(JOIN families "; Family " declarations)
list(JOIN families ", families::" calls)
file(CONFIGURE OUTPUT generated/octavo_families.h CONTENT [[
#pragma once
namespace octavo { struct Family; }
namespace octavo::families { Family @declarations@; }
#define OCTAVO_FAMILIES families::@calls@
]])
target_include_directories(octavo_model SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
