# Defines compiler_build_id(), which keys the disk cache: a hash of LLVM's version and of the sources that turn loop IR
# into code. Included by the project, this file adds a build step that runs it as a script.

if(CMAKE_SCRIPT_MODE_FILE)
  set(digests "${LLVM_VERSION}")
  foreach(source ${SOURCES})
    file(SHA256 ${source} digest)
    string(APPEND digests " ${digest}")
  endforeach()
  string(SHA256 id "${digests}")
  string(SUBSTRING ${id} 0 32 id)
  file(WRITE ${OUTPUT} "#include <string_view>
namespace symfuse::codegen {
std::string_view compiler_build_id() { return \"${id}\"; }
}
")
  return()
endif()

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS src/base/* src/symbolic/* src/loop/* src/schedule/* src/codegen/*
     src/runtime/kernel_abi.h)
list(FILTER compiler_sources INCLUDE REGEX "\\.(h|cpp)$")
set(build_id_source ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
add_custom_command(
  OUTPUT ${build_id_source}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${build_id_source} -DLLVM_VERSION=${LLVM_PACKAGE_VERSION}
          "-DSOURCES=${compiler_sources}" -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${compiler_sources} ${CMAKE_CURRENT_LIST_FILE}
  COMMENT "Hashing the compiler's sources"
  VERBATIM)
target_sources(symfuse_core PRIVATE ${build_id_source})
