# What `cmake --install` and a wheel hold. The program and the library find their modules in their own folder.

foreach(name octavo_parquet octavo_mpi)
  if(TARGET ${name})
    list(APPEND modules ${name})
  endif()
endforeach()

# Or CMake would pad their search paths with empty entries, which mean the current folder.
set_target_properties(octavo octavo_api ${modules} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

if(SKBUILD)
  # A wheel holds no links, so its library has just one name. Arrow comes from the package pyarrow.
  set_property(TARGET octavo_api PROPERTY VERSION)
  set_property(TARGET octavo_api PROPERTY SOVERSION)
  if(TARGET octavo_parquet)
    set_target_properties(octavo_parquet PROPERTIES INSTALL_RPATH $ORIGIN/../../pyarrow)
  endif()
  install(TARGETS octavo octavo_api ${modules} DESTINATION octavo/lib)
  return()
endif()

include(GNUInstallDirs)
set(home ${CMAKE_INSTALL_LIBDIR}/octavo)
set_target_properties(octavo octavo_api ${modules} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS octavo ${modules} DESTINATION ${home})
install(TARGETS octavo_api EXPORT octavo DESTINATION ${home} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/octavo TYPE INCLUDE)
if(TARGET octavo_parquet)
  set_target_properties(octavo_parquet PROPERTIES INSTALL_RPATH "$ORIGIN;${arrow_wheel}")
  install(FILES ${arrow_libraries} DESTINATION ${home})
endif()

file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/octavo/octavo)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
file(CREATE_LINK ${program} ${PROJECT_BINARY_DIR}/links/octavo SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/links/octavo TYPE BIN)

install(EXPORT octavo NAMESPACE octavo:: FILE octavo-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/octavo)
install(FILES ${PROJECT_BINARY_DIR}/octavo-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/octavo)
