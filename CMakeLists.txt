cmake_minimum_required(VERSION 3.25)
project(symfuse VERSION 0.1.0 LANGUAGES C CXX)

option(SYMFUSE_BUILD_TESTS "Build the C++ tests" OFF)
option(SYMFUSE_BUILD_PYTHON "Build the Python extension module" ${SYMFUSE_BUILD_TESTS})
option(SYMFUSE_STATIC_LLVM "Link LLVM into the library, so that users need none" ON)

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
include(cmake/llvm.cmake)
include(cmake/parts.cmake)

symfuse_part(base_part FOLDERS base graph runtime runtime/* session symbolic)
symfuse_part(operators_part FOLDERS operators
             HEADERS base/algorithm.h operators/context.h primitives/algebra.h)
symfuse_part(compiler_part FOLDERS codegen codegen/gpu compiler fusion jit loop primitives schedule schedule/*
             HEADERS base/algorithm.h loop/graph.h primitives/graph.h)
symfuse_part(llvm_part FOLDERS codegen/cpu
             HEADERS llvm/IR/IRBuilder.h llvm/IR/IntrinsicsX86.h llvm/IR/Module.h base/algorithm.h loop/graph.h)
target_include_directories(llvm_part SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
set_source_files_properties(src/runtime/steps/recurrence.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast
                            SKIP_PRECOMPILE_HEADERS ON)

get_property(core_objects GLOBAL PROPERTY symfuse_objects)
add_library(symfuse_core STATIC ${core_objects})
target_include_directories(symfuse_core PUBLIC include src)
target_include_directories(symfuse_core SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
target_link_libraries(symfuse_core PUBLIC ${llvm_libraries} Threads::Threads ${CMAKE_DL_LIBS})

include(cmake/build_id.cmake)
include(cmake/library.cmake)
if(SYMFUSE_BUILD_PYTHON)
  include(cmake/python.cmake)
endif()

if(SYMFUSE_BUILD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  # One program for each folder, so that a change rebuilds and links little.
  file(GLOB test_folders CONFIGURE_DEPENDS LIST_DIRECTORIES true tests/cpp/*)
  foreach(folder ${test_folders})
    file(GLOB test_sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
    if(test_sources)
      get_filename_component(name ${folder} NAME)
      add_executable(${name}_test ${test_sources})
      target_include_directories(${name}_test PRIVATE tests/cpp)
      target_link_libraries(${name}_test PRIVATE symfuse_core GTest::gtest_main)
      add_test(NAME ${name} COMMAND ${name}_test)
    endif()
  endforeach()
endif()
