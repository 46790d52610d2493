// The small library that stands under ONNX Runtime's name. It loads symfuse when a client first asks for the API, so a
// process that has it preloaded and runs no model pays almost nothing.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

static char folder[PATH_MAX];

// Now, since the path may be relative to a working folder that changes.
__attribute__((constructor)) static void find_folder(void) {
  Dl_info self;
  if (dladdr(folder, &self) != 0 && realpath(self.dli_fname, folder) != NULL) *strrchr(folder, '/') = '\0';
}

static void* find_in_core(const char* name) {
  if (folder[0] == '\0') find_folder();  // The constructors of the program's libraries run before a preloaded one's.
  char path[sizeof(folder) + sizeof(SYMFUSE_CORE) + 1];
  snprintf(path, sizeof(path), "%s/%s", folder, SYMFUSE_CORE);
  void* core = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = core != NULL ? dlsym(core, name) : NULL;
  if (entry == NULL) fprintf(stderr, "symfuse: cannot load its library: %s\n", dlerror());
  return entry;
}

EXPORTED const void* OrtGetApiBase(void) {
  void* entry = find_in_core("symfuse_onnxruntime_api_base");
  return entry != NULL ? ((const void* (*)(void))entry)() : NULL;
}

// The options came from the core, so it loads.
EXPORTED void* OrtSessionOptionsAppendExecutionProvider_CUDA(void* options, int device_id) {
  return ((void* (*)(void*, int))find_in_core("symfuse_onnxruntime_append_cuda"))(options, device_id);
}

// A session runs on the CPU unless it is given another provider.
EXPORTED void* OrtSessionOptionsAppendExecutionProvider_CPU(void* options, int use_arena) {
  (void)options;
  (void)use_arena;
  return NULL;
}
