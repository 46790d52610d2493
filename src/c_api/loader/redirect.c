// Preloaded by `symfuse exec`, for clients that open ONNX Runtime's library by a path of their own.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <string.h>

typedef void* Open(const char* path, int flags);

// Also as wheels rename it, but not its providers or onnxruntime-genai.
static int is_onnxruntime(const char* path) {
  const char* slash = strrchr(path, '/');
  const char* name = slash != NULL ? slash + 1 : path;
  return fnmatch("libonnxruntime.so*", name, 0) == 0 ||
         fnmatch("libonnxruntime-[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f].so*", name, 0) == 0;
}

__attribute__((visibility("default"))) void* dlopen(const char* path, int flags) {
  Open* next = (Open*)dlsym(RTLD_NEXT, "dlopen");
  // This must be a tail call: the loader searches by the run path of whichever library it returns to. The library of
  // this name is symfuse's, which is preloaded too.
  return next(path != NULL && is_onnxruntime(path) ? "libonnxruntime.so" : path, flags);
}
