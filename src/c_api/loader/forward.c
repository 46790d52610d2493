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

EXPORTED const void* OrtGetApiBase(void) {
  if (folder[0] == '\0') find_folder();  // The constructors of the program's libraries run before a preloaded one's.
  char path[sizeof(folder) + sizeof(SYMFUSE_CORE) + 1];
  snprintf(path, sizeof(path), "%s/%s", folder, SYMFUSE_CORE);
  void* core = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = core != NULL ? dlsym(core, "symfuse_onnxruntime_api_base") : NULL;
  if (entry != NULL) return ((const void* (*)(void))entry)();
  fprintf(stderr, "symfuse: cannot load its library: %s\n", dlerror());
  return NULL;
}

// Every session runs on the CPU already.
EXPORTED void* OrtSessionOptionsAppendExecutionProvider_CPU(void* options, int use_arena) {
  (void)options;
  (void)use_arena;
  return NULL;
}
