# The shared library symfuse::symfuse, and what `cmake --install` and `find_package(symfuse)` need.

# Keeps LLVM's symbols inside `target`, where they cannot clash with another LLVM in the process.
function(symfuse_link_privately target)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed)
endfunction()

if(SKBUILD)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(symfuse SHARED ${core_objects} $<TARGET_OBJECTS:symfuse_core>)
add_library(symfuse::symfuse ALIAS symfuse)
symfuse_link_privately(symfuse)
target_link_options(symfuse PRIVATE LINKER:--no-undefined)
target_link_libraries(symfuse PRIVATE ${llvm_libraries} ${runtime_libraries})
target_compile_features(symfuse PUBLIC cxx_std_20)
target_include_directories(symfuse PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(symfuse PROPERTIES
  LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  EXCLUDE_FROM_ALL $<BOOL:${SYMFUSE_BUILD_TESTS}>)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/symfuse)
install(TARGETS symfuse EXPORT symfuse)
install(DIRECTORY include/symfuse TYPE INCLUDE)
install(EXPORT symfuse NAMESPACE symfuse:: FILE symfuseConfig.cmake DESTINATION ${package_directory})
write_basic_package_version_file(symfuseConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/symfuseConfigVersion.cmake DESTINATION ${package_directory})
