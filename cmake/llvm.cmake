# Finds LLVM, and sets `llvm_libraries` to what the core must link.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
if(NOT SYMFUSE_STATIC_LLVM)
  set(SYMFUSE_LLVM_LIBRARY LLVM CACHE STRING "LLVM's shared library; a cross build names the other architecture's")
  set(llvm_libraries ${SYMFUSE_LLVM_LIBRARY})
  return()
endif()

llvm_map_components_to_libnames(llvm_libraries orcjit passes x86codegen aarch64codegen)

# Distributions link LLVMSupport to Z3, which nothing here reaches, and to the shared zstd, which users may lack.
get_target_property(support_libraries LLVMSupport INTERFACE_LINK_LIBRARIES)
list(FILTER support_libraries EXCLUDE REGEX "libz3")
if(TARGET zstd::libzstd_static)
  list(TRANSFORM support_libraries REPLACE "zstd::libzstd_shared" "zstd::libzstd_static")
endif()
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${support_libraries}")
