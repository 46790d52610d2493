// Calls that ONNX Runtime need not survive. Prints each call's label, and the code and message of its status.
#include "common.h"

static void report(const char* label, OrtStatus* status) {
  printf("%s\t%d\t%s\n", label, api->GetErrorCode(status), api->GetErrorMessage(status));
  api->ReleaseStatus(status);
}

#define TRY(label, call) report(label, api->call)

typedef OrtStatus* AnyFunction(long, long, long, long, long, long, long, long, long, long, long, long);

static OrtStatus* with_zeros(const void* slot) {
  return (*(AnyFunction* const*)slot)(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}

static void call_every_slot(void) {
#define CALL(name) report(#name, with_zeros(&api->name));
#include "functions_with_a_status.inc"
  const void* const* slots = (const void* const*)api;
  const size_t known = sizeof(OrtApi) / sizeof(void*);
  // The other functions have nothing to report with, but must be there and return.
  for (size_t k = 1; k < known + 500; ++k) {
    if (slots[k] == NULL) exit(1);
  }
#undef CALL
#define CALL(name) with_zeros(&api->name);
#include "functions_without_a_status.inc"
  report("a later slot", with_zeros(slots + known + 499));
  report("another table", with_zeros(&api->GetCompileApi()->CreateModelCompilationOptionsFromSessionOptions));
}

static void on_log(void* state, OrtLoggingLevel level, const char* category, const char* id, const char* place,
                   const char* message) {
  printf("the log\t%d\t%s %s: %s\n", level, (const char*)state, id, message);
}

int main(void) {
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION + 20);
  call_every_slot();

  OrtEnv* env;
  OrtAllocator* allocator;
  OrtSessionOptions* options;
  OrtSession *session, *no_session;
  OrtMemoryInfo *host, *device;
  OrtValue *strings, *out = NULL;
  OrtTensorTypeAndShapeInfo* info;
  OrtIoBinding* binding;
  OK(CreateEnvWithCustomLogger(on_log, "state", ORT_LOGGING_LEVEL_WARNING, "id", &env));
  OK(GetAllocatorWithDefaultOptions(&allocator));
  OK(CreateSessionOptions(&options));
  OK(AddSessionConfigEntry(options, "enable_autofus", "false"));
  OK(CreateSession(env, "scale.onnx", options, &session));
  OK(CreateIoBinding(session, &binding));
  OK(CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &host));
  OK(CreateMemoryInfo("Hip", OrtArenaAllocator, 0, OrtMemTypeDefault, &device));
  OK(CreateTensorAsOrtValue(allocator, (int64_t[]){2}, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, &strings));
  OK(FillStringTensor(strings, (const char*[]){"abc", "de"}, 2));
  float x[6] = {0};
  OrtValue *floats = WRAP(x, FLOAT, 2, 3), *small = WRAP(x, FLOAT, 1, 3);
  OK(GetTensorTypeAndShape(floats, &info));

  const ONNXTensorElementDataType kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  const char *x_twice[] = {"x", "x"}, *y[] = {"y"}, *no_text[] = {NULL, NULL};
  const OrtValue *feed[] = {floats, floats}, *mixed[] = {floats, strings}, *no_value[] = {NULL};
  char text[2], *name;
  size_t size = sizeof(text), offsets[2];
  int64_t one_size[1];
  void* address;
  TRY("short data", CreateTensorWithDataAsOrtValue(host, x, 23, (int64_t[]){6}, 1, kFloat, &out));
  TRY("null data", CreateTensorWithDataAsOrtValue(host, NULL, 24, (int64_t[]){6}, 1, kFloat, &out));
  TRY("device data", CreateTensorWithDataAsOrtValue(device, x, 24, (int64_t[]){6}, 1, kFloat, &out));
  TRY("null shape", CreateTensorAsOrtValue(allocator, NULL, 1, kFloat, &out));
  TRY("negative size", CreateTensorAsOrtValue(allocator, (int64_t[]){-1}, 1, kFloat, &out));
  TRY("vast shape", CreateTensorAsOrtValue(allocator, (int64_t[]){1LL << 40, 1LL << 40}, 2, kFloat, &out));
  TRY("unknown type", CreateTensorAsOrtValue(allocator, NULL, 0, (ONNXTensorElementDataType)31, &out));
  TRY("null result", CreateTensorAsOrtValue(allocator, NULL, 0, kFloat, NULL));
  TRY("short sizes", GetDimensions(info, one_size, 1));
  TRY("short text", GetStringTensorContent(strings, text, 2, offsets, 2));
  TRY("short offsets", GetStringTensorContent(strings, x, 24, offsets, 1));
  TRY("short element", GetStringTensorElement(strings, 2, 0, text));
  TRY("short entry", GetSessionConfigEntry(options, "enable_autofus", text, &size));
  TRY("string index", FillStringTensorElement(strings, "a", 2));
  TRY("null string", FillStringTensor(strings, no_text, 2));
  TRY("not strings", GetStringTensorDataLength(floats, &size));
  TRY("element index", TensorAt(floats, (int64_t[]){1, 3}, 2, &address));
  TRY("not a sequence", GetValue(floats, 0, allocator, &out));
  TRY("mixed sequence", CreateValue(mixed, 2, ONNX_TYPE_SEQUENCE, &out));
  TRY("float keys", CreateValue(feed, 2, ONNX_TYPE_MAP, &out));
  TRY("input index", SessionGetInputName(session, 1, allocator, &name));
  TRY("null input", Run(session, NULL, x_twice, no_value, 1, y, 1, &out));
  TRY("null name", Run(session, NULL, no_text, feed, 1, y, 1, &out));
  TRY("input twice", Run(session, NULL, x_twice, feed, 2, y, 1, &out));
  TRY("no input", Run(session, NULL, NULL, NULL, 0, y, 1, &out));
  TRY("no output", Run(session, NULL, x_twice, feed, 1, NULL, 0, NULL));
  TRY("short output", Run(session, NULL, x_twice, feed, 1, y, 1, &small));
  TRY("output of strings", Run(session, NULL, x_twice, feed, 1, y, 1, &strings));
  TRY("null callback", RunAsync(session, NULL, x_twice, feed, 1, y, 1, &out, NULL, NULL));
  TRY("nothing bound", RunWithBinding(session, NULL, binding));
  TRY("unknown binding", BindInput(binding, "z", floats));
  TRY("a provider", SessionOptionsAppendExecutionProvider(options, "QNN", NULL, NULL, 0));
  OK(AddSessionConfigEntry(options, "session.load_model_format", "ORT"));
  TRY("a refused entry", CreateSession(env, "scale.onnx", options, &no_session));
  OK(SessionOptionsSetLoadCancellationFlag(options, true));
  TRY("canceled", CreateSession(env, "scale.onnx", options, &no_session));

  api->ReleaseEnv(env);  // before its session, as garbage collectors do
  OK(Run(session, NULL, x_twice, feed, 1, y, 1, &out));
  api->ReleaseSession(session);
  api->ReleaseIoBinding(binding);
  api->ReleaseSessionOptions(options);
  api->ReleaseTensorTypeAndShapeInfo(info);
  api->ReleaseMemoryInfo(host);
  api->ReleaseMemoryInfo(device);
  OrtValue* values[] = {strings, floats, small, out};
  for (size_t k = 0; k < 4; ++k) api->ReleaseValue(values[k]);
  return 0;
}
