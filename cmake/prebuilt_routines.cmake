# Defines prebuilt_objects(). A program of the core's own objects compiles the routines, so they cannot be stale.

set(no_routines src/codegen/cpu/prebuild/none.cpp)
if(CMAKE_CROSSCOMPILING OR NOT SYMFUSE_PREBUILD_ROUTINES)
  target_sources(symfuse_core PRIVATE ${no_routines})
  return()
endif()

add_executable(prebuild_routines src/codegen/cpu/prebuild/main.cpp ${no_routines} ${build_id_source} ${core_objects})
target_include_directories(prebuild_routines PRIVATE include src)
target_link_libraries(prebuild_routines PRIVATE ${llvm_libraries} ${runtime_libraries})
target_link_options(prebuild_routines PRIVATE LINKER:--gc-sections)
set(routines_source ${CMAKE_CURRENT_BINARY_DIR}/prebuilt_routines.cpp)
add_custom_command(
  OUTPUT ${routines_source}
  COMMAND prebuild_routines ${routines_source}
  DEPENDS prebuild_routines
  COMMENT "Compiling the routines of float32 products"
  VERBATIM)
target_sources(symfuse_core PRIVATE ${routines_source})
