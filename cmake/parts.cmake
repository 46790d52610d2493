# symfuse_part(NAME FOLDERS folder... [HEADERS header...]) compiles some folders of src/ as the object library NAME.
# The headers are those that nearly all of its files include, and are parsed once.

set(CMAKE_PCH_PROLOGUE "")  # or they would count as system headers, which get no warnings

# Most of a file's time goes to templates that its neighbours instantiate too, so SYMFUSE_BATCH_SOURCES compiles them
# together. These files bring short names into their whole namespace, and stay alone.
set_source_files_properties(src/base/dtype.cpp src/base/scalar_op.cpp src/codegen/cpu/elementwise.cpp
                            src/codegen/cpu/lanes.cpp src/codegen/cpu/microkernels.cpp src/operators/elementwise.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

function(symfuse_precompile target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SYMFUSE_BATCH_SOURCES} UNITY_BUILD_BATCH_SIZE 12)
  set(headers precompiled.h ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${headers})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
    # A precompiled header holds its own path. ccache hashes this file in its place, besides the headers themselves, so
    # that build folders share their objects.
    file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.pch.sum CONTENT ${target})
  endif()
endfunction()

function(symfuse_part name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" "FOLDERS;HEADERS")
  list(TRANSFORM part_FOLDERS REPLACE ".+" "src/\\0/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PUBLIC include src)
  symfuse_precompile(${name} ${part_HEADERS})
  set_property(GLOBAL APPEND PROPERTY symfuse_objects $<TARGET_OBJECTS:${name}>)
endfunction()
