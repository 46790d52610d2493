# Sets ONNXRUNTIME_INCLUDE_DIR to the folder of ONNX Runtime's official headers, which it fetches from conda-forge into
# build/onnxruntime. A packager may set it instead, to those of version 1.24 or later.
set(fetched ${PROJECT_SOURCE_DIR}/build/onnxruntime)
set(fetched_headers ${fetched}/include/onnxruntime/core/session)
set(ONNXRUNTIME_INCLUDE_DIR ${fetched_headers} CACHE PATH "The folder of onnxruntime_c_api.h")
if(ONNXRUNTIME_INCLUDE_DIR STREQUAL fetched_headers AND NOT EXISTS ${fetched}/installed.txt)
  find_program(fetching_python NAMES ${Python_EXECUTABLE} python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin NO_CACHE)
  execute_process(COMMAND ${fetching_python} ${PROJECT_SOURCE_DIR}/scripts/fetch_conda.py --alone ${fetched}
                          "onnxruntime-cpp ==1.24.2 *cpu" ERROR_VARIABLE problem)
endif()
if(NOT EXISTS ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h)
  message(WARNING "Skipping ONNX Runtime's C API: its headers are not in ${ONNXRUNTIME_INCLUDE_DIR}. Run scripts/setup, "
                  "or set ONNXRUNTIME_INCLUDE_DIR.\n${problem}")
  set(SYMFUSE_C_API OFF)
endif()
