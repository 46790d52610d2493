// A C program that knows only ONNX Runtime. It must print the same on that and on symfuse.
#include <semaphore.h>
#include <string.h>

#include "common.h"

static OrtEnv* env;
static OrtAllocator* allocator;

static void show_code(const char* what, OrtStatus* status) {
  printf("%s: code %d\n", what, status != NULL ? api->GetErrorCode(status) : 0);
  api->ReleaseStatus(status);
}

static void show_text(const char* what, char* text) {
  printf("%s '%s'\n", what, text != NULL ? text : "(null)");
  if (text != NULL) OK(AllocatorFree(allocator, text));
}

static void show_floats(const char* what, const float* numbers, size_t count) {
  printf("%s", what);
  for (size_t k = 0; k < count; ++k) printf(" %g", numbers[k]);
  printf("\n");
}

static void show_tensor(const char* what, OrtValue* value) {
  OrtTensorTypeAndShapeInfo* info;
  size_t count, rank;
  int64_t shape[4];
  float* data;
  OK(GetTensorTypeAndShape(value, &info));
  OK(GetTensorShapeElementCount(info, &count));
  OK(GetDimensionsCount(info, &rank));
  OK(GetDimensions(info, shape, rank));
  for (size_t k = 0; k < rank; ++k) printf("[%d]", (int)shape[k]);
  OK(GetTensorMutableData(value, (void**)&data));
  show_floats(what, data, count);
  api->ReleaseTensorTypeAndShapeInfo(info);
}

static void* noisy_allocate(OrtAllocator* self, size_t bytes) {
  printf("the caller allocates\n");
  return malloc(bytes);
}
static void noisy_free(OrtAllocator* self, void* block) {
  printf("the caller frees\n");
  free(block);
}
static const OrtMemoryInfo* describe_memory(const OrtAllocator* self) { return allocator->Info(allocator); }

static void show_declarations(OrtSession* session) {
  size_t inputs, outputs, overridable;
  char* text;
  OK(SessionGetInputCount(session, &inputs));
  OK(SessionGetOutputCount(session, &outputs));
  OK(SessionGetOverridableInitializerCount(session, &overridable));
  printf("%zu inputs, %zu outputs, %zu overridable\n", inputs, outputs, overridable);
  OK(SessionGetOverridableInitializerName(session, 0, allocator, &text));
  show_text("overridable", text);

  OrtModelMetadata* metadata;
  char** keys;
  int64_t count;
  OK(SessionGetModelMetadata(session, &metadata));
  OK(ModelMetadataGetProducerName(metadata, allocator, &text));
  show_text("producer", text);
  OK(ModelMetadataLookupCustomMetadataMap(metadata, allocator, "absent", &text));
  show_text("absent", text);
  OK(ModelMetadataGetCustomMetadataMapKeys(metadata, allocator, &keys, &count));
  for (int64_t k = 0; k < count; ++k) {
    OK(ModelMetadataLookupCustomMetadataMap(metadata, allocator, keys[k], &text));
    show_text("key", keys[k]);
    show_text("value", text);
  }
  OK(AllocatorFree(allocator, keys));
  api->ReleaseModelMetadata(metadata);

  OrtAllocator only_allocates = {.version = 1, .Alloc = noisy_allocate};
  OK(SessionGetInputName(session, 0, &only_allocates, &text));
  printf("input '%s'\n", text);
  free(text);
}

static const char* const kInputs[] = {"x", "scale"};
static const char* const kOutputs[] = {"total", "y"};
static float x[] = {1, 2, 3, 4, 5, 6};

static void run_in_every_way(OrtSession* session) {
  float scale[] = {-0.5f}, y[6] = {0};
  OrtValue* inputs[] = {WRAP(x, FLOAT, 2, 3), WRAP(scale, FLOAT, 1)};
  for (size_t given = 1; given <= 2; ++given) {
    OrtValue* outputs[] = {NULL, WRAP(y, FLOAT, 2, 3)};
    OK(Run(session, NULL, kInputs, (const OrtValue**)inputs, given, kOutputs, 2, outputs));
    show_tensor("total", outputs[0]);
    show_floats("in the caller's memory", y, 6);
    api->ReleaseValue(outputs[0]);
    api->ReleaseValue(outputs[1]);
  }

  OrtValue* output = NULL;
  OrtValue* wrong[] = {WRAP(x, FLOAT, 3, 2), WRAP(x, INT32, 2, 3)};
  const char* const unknown[] = {"unknown"};
  const OrtValue** feed = (const OrtValue**)inputs;
  show_code("a wrong shape", api->Run(session, NULL, kInputs, (const OrtValue**)wrong, 1, kOutputs, 1, &output));
  show_code("a wrong type", api->Run(session, NULL, kInputs, (const OrtValue**)wrong + 1, 1, kOutputs, 1, &output));
  show_code("an unknown input", api->Run(session, NULL, unknown, feed, 1, kOutputs, 1, &output));
  show_code("an unknown output", api->Run(session, NULL, kInputs, feed, 1, unknown, 1, &output));

  OrtRunOptions* options;
  OK(CreateRunOptions(&options));
  OK(RunOptionsSetTerminate(options));
  OrtStatus* stopped = api->Run(session, options, kInputs, feed, 1, kOutputs, 1, &output);
  printf("stopped: %d, with no output: %d\n", stopped != NULL, output == NULL);
  api->ReleaseStatus(stopped);
  OK(RunOptionsUnsetTerminate(options));
  OK(Run(session, options, kInputs, feed, 1, kOutputs, 1, &output));
  show_tensor("after the stop", output);
  api->ReleaseRunOptions(options);
  OrtValue* values[] = {inputs[0], inputs[1], wrong[0], wrong[1], output};
  for (size_t k = 0; k < 5; ++k) api->ReleaseValue(values[k]);
}

static void on_finished(void* finished, OrtValue** outputs, size_t count, OrtStatus* status) {
  show_code("asynchronous", status);
  for (size_t k = 0; k < count; ++k) {
    show_tensor("its output", outputs[k]);
    api->ReleaseValue(outputs[k]);
  }
  sem_post(finished);
}

static void run_asynchronously(OrtSession* session) {
  sem_t finished;
  sem_init(&finished, 0, 0);
  for (int64_t columns = 3; columns >= 2; --columns) {
    OrtValue* input = WRAP(x, FLOAT, 2, columns);
    OrtValue* outputs[] = {NULL, NULL};
    OK(RunAsync(session, NULL, kInputs, (const OrtValue**)&input, 1, kOutputs, 2, outputs, on_finished, &finished));
    sem_wait(&finished);
    api->ReleaseValue(input);
  }
}

// One tensor is both the past and the present, as a generator's cache is.
static void update_in_place(void) {
  OrtSession* session;
  OrtIoBinding* binding;
  OK(CreateSession(env, "cache.onnx", NULL, &session));
  OK(CreateIoBinding(session, &binding));
  float cache[4] = {0}, item[1];
  int64_t position[1];
  OrtValue* values[] = {WRAP(cache, FLOAT, 4), WRAP(item, FLOAT, 1), WRAP(position, INT64, 1)};
  OK(BindInput(binding, "past", values[0]));
  OK(BindOutput(binding, "present", values[0]));
  OK(BindInput(binding, "item", values[1]));
  OK(BindInput(binding, "position", values[2]));
  for (size_t k = 0; k < 3; ++k) api->ReleaseValue(values[k]);
  for (position[0] = 0; position[0] < 3; ++position[0]) {
    item[0] = 10.0f + (float)position[0];
    OK(RunWithBinding(session, NULL, binding));
    show_floats("cache", cache, 4);
  }
  api->ReleaseIoBinding(binding);
  api->ReleaseSession(session);
}

static void use_four_bits(void) {
  OrtSession* session;
  OK(CreateSession(env, "four_bits.onnx", NULL, &session));
  uint8_t packed[] = {0xf1, 0x83, 0x07};
  OrtValue* input = WRAP(packed, INT4, 5);
  OrtValue* outputs[] = {NULL, NULL};
  const char* const names[] = {"y", "halved"};
  OK(Run(session, NULL, kInputs, (const OrtValue**)&input, 1, names, 2, outputs));
  show_tensor("dequantized", outputs[0]);
  size_t bytes;
  uint8_t* halved;
  OK(GetTensorSizeInBytes(outputs[1], &bytes));
  OK(GetTensorMutableData(outputs[1], (void**)&halved));
  printf("%zu bytes: %02x %02x %x\n", bytes, halved[0], halved[1], halved[2] & 15);
  api->ReleaseValue(input);
  api->ReleaseValue(outputs[0]);
  api->ReleaseValue(outputs[1]);
  api->ReleaseSession(session);
}

static void use_own_allocator(void) {
  OrtAllocator own = {.version = 1, .Alloc = noisy_allocate, .Free = noisy_free, .Info = describe_memory};
  OrtValue* value;
  OK(CreateTensorAsOrtValue(&own, (int64_t[]){2, 3}, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
  api->ReleaseValue(value);
  OK(CreateTensorWithDataAndDeleterAsOrtValue(&own, malloc(8), 8, (int64_t[]){2}, 1,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
  api->ReleaseValue(value);
}

int main(void) {
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OK(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "client", &env));
  OK(DisableTelemetryEvents(env));
  OK(GetAllocatorWithDefaultOptions(&allocator));
  OrtSessionOptions* options;
  OrtSession* session = NULL;
  OK(CreateSessionOptions(&options));
  OK(SetIntraOpNumThreads(options, 2));
  OK(SetSessionGraphOptimizationLevel(options, ORT_ENABLE_BASIC));
  show_code("a missing file", api->CreateSession(env, "missing.onnx", options, &session));
  show_code("no model", api->CreateSessionFromArray(env, "\xff\xff\xff\xff", 4, options, &session));
  OK(CreateSession(env, "scale.onnx", options, &session));
  api->ReleaseSessionOptions(options);

  show_declarations(session);
  run_in_every_way(session);
  run_asynchronously(session);
  api->ReleaseSession(session);
  update_in_place();
  use_four_bits();
  use_own_allocator();
  api->ReleaseEnv(env);
  return 0;
}
