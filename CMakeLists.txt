cmake_minimum_required(VERSION 3.25)
project(symfuse VERSION 0.1.0 LANGUAGES C CXX)

option(SYMFUSE_BUILD_TESTS "Build the C++ tests" OFF)
option(SYMFUSE_BUILD_PYTHON "Build the Python extension module" ${SYMFUSE_BUILD_TESTS})
option(SYMFUSE_BATCH_SOURCES "Compile several sources at a time, which halves a full build" OFF)
option(SYMFUSE_STATIC_LLVM "Link LLVM into the library, so that users need none" ON)
option(SYMFUSE_RUNTIME_ONLY "Build only the runtime, which needs no LLVM" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -ffunction-sections -fdata-sections)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wno-restrict)  # g++ 12 sees overlaps in std::string's own code.
endif()

find_package(Threads REQUIRED)
# The shared library, since distributions do not build the static one for use in shared objects.
find_library(RE2_LIBRARY re2 REQUIRED)
set(runtime_libraries ${RE2_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
include(cmake/parts.cmake)
if(SYMFUSE_BUILD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
endif()

# A program for each folder of tests/cpp, so that a change rebuilds and links little.
function(symfuse_tests library)
  if(NOT SYMFUSE_BUILD_TESTS)
    return()
  endif()
  foreach(name ${ARGN})
    file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/${name}/*_test.cpp)
    if(test_sources)
      add_executable(${name}_test ${test_sources})
      target_include_directories(${name}_test PRIVATE tests/cpp)
      target_link_libraries(${name}_test PRIVATE ${library} GTest::gtest_main)
      add_test(NAME ${name} COMMAND ${name}_test)
    endif()
  endforeach()
endfunction()

# What runs a compiled module. Its tests link all of it, so that a use of the compiler anywhere in it is an error.
symfuse_part(runtime_part FOLDERS base runtime runtime/*)
add_library(runtime STATIC $<TARGET_OBJECTS:runtime_part>)
target_include_directories(runtime PUBLIC include src)
target_link_libraries(runtime PUBLIC ${runtime_libraries})
symfuse_tests($<LINK_LIBRARY:WHOLE_ARCHIVE,runtime> base runtime)
if(SYMFUSE_RUNTIME_ONLY)
  return()
endif()

include(cmake/llvm.cmake)
symfuse_part(model_part FOLDERS graph session symbolic)
symfuse_part(operators_part FOLDERS operators
             HEADERS base/algorithm.h operators/context.h primitives/algebra.h)
symfuse_part(compiler_part FOLDERS codegen codegen/gpu compiler fusion jit loop primitives schedule schedule/*
             HEADERS base/algorithm.h loop/graph.h primitives/graph.h)
symfuse_part(llvm_part FOLDERS codegen/cpu
             HEADERS llvm/IR/IRBuilder.h llvm/IR/IntrinsicsX86.h llvm/IR/Module.h base/algorithm.h loop/graph.h)
target_include_directories(llvm_part SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

get_property(core_objects GLOBAL PROPERTY symfuse_objects)
add_library(symfuse_core STATIC ${core_objects})
target_include_directories(symfuse_core PUBLIC include src)
target_include_directories(symfuse_core SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
target_link_libraries(symfuse_core PUBLIC ${llvm_libraries} ${runtime_libraries})

include(cmake/build_id.cmake)
include(cmake/library.cmake)
if(SYMFUSE_BUILD_PYTHON)
  include(cmake/python.cmake)
endif()

file(GLOB test_folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${PROJECT_SOURCE_DIR}/tests/cpp tests/cpp/*)
list(REMOVE_ITEM test_folders base runtime)
symfuse_tests(symfuse_core ${test_folders})
