# ONNX Runtime's C API. Its code goes into the Python module and the shared library, and small libraries under ONNX
# Runtime's names load whichever of these they were built for.
include(cmake/onnxruntime_headers.cmake)
if(NOT SYMFUSE_C_API)
  return()
endif()
set(generated ${PROJECT_BINARY_DIR}/c_api)

# The names of the slots of OrtApi, in order. The header declares them in four ways.
file(READ ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h header)
string(FIND "${header}" "\nstruct OrtApi {" start)
string(SUBSTRING "${header}" ${start} -1 header)
string(FIND "${header}" "\n};" length)
string(SUBSTRING "${header}" 0 ${length} header)
string(REPLACE "ORT_CLASS_RELEASE(" "ORT_API2_STATUS(Release" header "${header}")
string(REGEX REPLACE "\n  (ORT_API_T\\([^,]*, *|[A-Za-z][A-Za-z0-9_* ]*\\(ORT_API_CALL\\* )" "\n  ORT_API2_STATUS("
       header "${header}")
string(REGEX MATCHALL "\n  ORT_API2_STATUS\\([A-Za-z0-9_]+" slots "${header}")
string(REGEX REPLACE "\n  ORT_API2_STATUS\\(([A-Za-z0-9_]+);?" "SYMFUSE_SLOT(\\1)\n" slots "${slots}")
file(CONFIGURE OUTPUT ${generated}/onnxruntime_slots.inc CONTENT "${slots}")

symfuse_part(c_api_part FOLDERS c_api)
target_include_directories(c_api_part SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR} ${generated})
target_compile_definitions(c_api_part PRIVATE SYMFUSE_VERSION="${PROJECT_VERSION}")

# A client that was linked to the official library needs a symbol version named after that release. The functions
# themselves have none, so they serve any.
foreach(minor RANGE 99)
  foreach(patch RANGE 9)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${generated}/versions.map CONTENT "${versions}")

# Before 1.19, each release's library had a name of its own.
set(old_names 1.14.0 1.14.1 1.15.0 1.15.1 1.16.0 1.16.1 1.16.2 1.16.3 1.17.0 1.17.1 1.17.3 1.18.0 1.18.1)
list(TRANSFORM old_names PREPEND libonnxruntime.so.)

# Builds the loaders of the target `core` in `folder`, from which `way_to_core` leads to the core's own folder.
function(symfuse_loaders core folder way_to_core)
  set(loaders ${core}_loader ${core}_loader_1 ${core}_redirect)
  add_library(${core}_loader MODULE src/c_api/loader/forward.c)
  add_library(${core}_loader_1 MODULE src/c_api/loader/forward.c)
  add_library(${core}_redirect MODULE src/c_api/loader/redirect.c)
  set_target_properties(${core}_loader PROPERTIES OUTPUT_NAME onnxruntime)
  set_target_properties(${core}_loader_1 PROPERTIES OUTPUT_NAME onnxruntime SUFFIX .so.1)
  set_target_properties(${core}_redirect PROPERTIES OUTPUT_NAME symfuse_redirect)
  foreach(loader ${loaders})
    set_target_properties(${loader} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} EXCLUDE_FROM_ALL ON)
    target_compile_definitions(${loader} PRIVATE SYMFUSE_CORE="${way_to_core}/$<TARGET_FILE_NAME:${core}>")
    # They are preloaded into programs that have no sanitizer, and the redirection needs its tail call.
    target_compile_options(${loader} PRIVATE -O2 -fno-sanitize=all)
    target_link_libraries(${loader} PRIVATE ${CMAKE_DL_LIBS})
    target_link_options(${loader} PRIVATE LINKER:-soname,$<TARGET_FILE_NAME:${loader}>)
  endforeach()
  target_link_options(${core}_loader PRIVATE LINKER:--version-script,${generated}/versions.map)
  target_link_options(${core}_loader_1 PRIVATE LINKER:--version-script,${generated}/versions.map)
  foreach(name ${old_names})  # Copies, since a wheel holds no links.
    add_custom_command(TARGET ${core}_loader POST_BUILD
                       COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:${core}_loader> ${folder}/${name})
  endforeach()
  target_sources(${core} PRIVATE $<TARGET_OBJECTS:c_api_part>)
  add_dependencies(${core} ${loaders})
endfunction()

if(TARGET _native)
  # onnxruntime-genai looks in the folder `capi` of whichever package `onnxruntime` it finds.
  set(place symfuse/_for_children/onnxruntime/capi)
  if(SKBUILD)
    symfuse_loaders(_native ${PROJECT_BINARY_DIR}/${place} ../../..)
    install(DIRECTORY ${PROJECT_BINARY_DIR}/${place}/ DESTINATION ${place} USE_SOURCE_PERMISSIONS)
  else()
    symfuse_loaders(_native ${PROJECT_SOURCE_DIR}/python/${place} ../../..)
  endif()
endif()

if(TARGET symfuse)
  symfuse_loaders(symfuse ${PROJECT_BINARY_DIR}/symfuse_loaders ..)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/symfuse_loaders/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/symfuse
          USE_SOURCE_PERMISSIONS)
  file(RELATIVE_PATH loaders_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/symfuse)
  configure_file(src/c_api/loader/symfuse-exec ${generated}/symfuse-exec @ONLY)
  install(PROGRAMS ${generated}/symfuse-exec TYPE BIN)
endif()
