# A project of its own, so that only the readers are built with the sanitizers, and LLVM is not needed.
cmake_minimum_required(VERSION 3.25)
project(symfuse_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(root ${CMAKE_CURRENT_SOURCE_DIR}/..)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=fuzzer,address,undefined)
include_directories(${root}/include ${root}/src)

file(GLOB base_sources CONFIGURE_DEPENDS ${root}/src/base/*.cpp)
list(FILTER base_sources EXCLUDE REGEX "thread_pool|dumper")
add_library(base STATIC ${base_sources})

# The target `name` is name.cpp, with the given folders of src/.
function(add_fuzzer name)
  list(TRANSFORM ARGN REPLACE ".+" "${root}/src/\\0/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${name}.cpp ${patterns})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE base)
endfunction()

add_fuzzer(onnx_reader graph)
add_fuzzer(loop_reader loop symbolic)
add_fuzzer(option_parser)
