# The extension module symfuse._native (target `_native`). Outside a wheel build it is written into python/symfuse.

function(symfuse_check_python usable python)
  execute_process(COMMAND ${python} -c "import nanobind, numpy" RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${usable} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(Python_EXECUTABLE NAMES python3 HINTS ENV VIRTUAL_ENV ${PROJECT_SOURCE_DIR}/.venv PATH_SUFFIXES bin
             VALIDATOR symfuse_check_python)
if(NOT Python_EXECUTABLE)
  message(WARNING "Skipping the Python module: no python3 on PATH or in .venv has nanobind and NumPy. "
                  "Configure again with `PATH=<environment>/bin:$PATH cmake --preset dev`.")
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
if(SKBUILD_SABI_COMPONENT)
  nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
  set(nanobind_library nanobind-static-abi3)
else()
  nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
  set(nanobind_library nanobind-static)
endif()
target_compile_definitions(_native PRIVATE SYMFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE symfuse_core Python::NumPy)
symfuse_precompile(_native nanobind/nanobind.h)
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ${SYMFUSE_BATCH_SOURCES} UNITY_BUILD_BATCH_SIZE 0)
# The module is also the C API's library, so that a wheel holds one LLVM. Its references to Python are weak, which lets
# a program without Python load it.
set(weak "__attribute__((weak, visibility(\"default\"))) T")
target_compile_options(${nanobind_library} PUBLIC "-DPyAPI_FUNC(T)=${weak}" "-DPyAPI_DATA(T)=extern ${weak}")
symfuse_link_privately(_native)
if(SYMFUSE_STATIC_LLVM)
  # A C program loads the module late, and under AddressSanitizer a shared libstdc++ that comes so late cannot throw.
  target_link_options(_native PRIVATE -static-libstdc++)
endif()

if(SKBUILD)
  # The wheel carries RE2 beside the module.
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS _native RUNTIME_DEPENDENCIES PRE_INCLUDE_REGEXES "^libre2" PRE_EXCLUDE_REGEXES "."
          LIBRARY DESTINATION symfuse)
else()
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/symfuse)
endif()
