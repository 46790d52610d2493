// Keeps a cache on a GPU. It is built as a library, so that it also runs beside a mock driver.
#include <string.h>

#include "common.h"

#define CHECK(condition) require((condition) ? NULL : api->CreateStatus(ORT_FAIL, #condition), __LINE__)
#define REFUSED(call, cause) CHECK(strstr(api->GetErrorMessage(api->call), cause) != NULL)

static const ONNXTensorElementDataType kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
static const int64_t kShape[] = {4};

static int is_at(const OrtValue* value, const char* name, int id) {
  const OrtMemoryInfo* memory;
  const char* its_name;
  int its_id;
  OK(GetTensorMemoryInfo(value, &memory));
  OK(MemoryInfoGetName(memory, &its_name));
  OK(MemoryInfoGetId(memory, &its_id));
  return strcmp(name, its_name) == 0 && id == its_id;
}

static int holds(const OrtEnv* environment, const OrtValue* value, const float* want) {
  float got[4];
  OrtValue* copy = WRAP(got, FLOAT, 4);
  OK(CopyTensors(environment, &value, &copy, NULL, 1));
  return memcmp(got, want, sizeof got) == 0;
}

/// Each way of asking for a device takes those that exist, and no other.
static OrtSessionOptions* options_for(const char* provider, int id, int way) {
  OrtSessionOptions* options;
  OK(CreateSessionOptions(&options));
  for (int wanted = 99;; wanted = id) {
    char text[8];
    snprintf(text, sizeof text, "%d", wanted);
    const char *key = "device_id", *value = text;
    OrtStatus* status;
    if (way == 0) {
      status = api->SessionOptionsAppendExecutionProvider(options, provider, &key, &value, 1);
    } else if (way == 1) {
      status = api->SessionOptionsAppendExecutionProvider_CUDA(options, &(OrtCUDAProviderOptions){wanted});
    } else if (way == 2) {
      OrtCUDAProviderOptionsV2* cuda;
      OK(CreateCUDAProviderOptions(&cuda));
      OK(UpdateCUDAProviderOptions(cuda, &key, &value, 1));
      status = api->SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda);
      api->ReleaseCUDAProviderOptions(cuda);
    } else {
      status = OrtSessionOptionsAppendExecutionProvider_CUDA(options, wanted);
    }
    if (wanted == id) return require(status, __LINE__), options;
    CHECK(strstr(api->GetErrorMessage(status), "there is no device_id 99") != NULL);
  }
}

void keep_a_cache(const char* model, const char* provider, const char* memory_name, int id, int way) {
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* environment;
  OrtSession* session;
  OrtMemoryInfo *device, *other;
  OrtAllocator* allocator;
  OK(CreateEnv(ORT_LOGGING_LEVEL_WARNING, "", &environment));
  OK(CreateSession(environment, model, options_for(provider, id, way), &session));
  OK(CreateMemoryInfo(memory_name, OrtDeviceAllocator, id, OrtMemTypeDefault, &device));
  OK(CreateMemoryInfo(memory_name, OrtDeviceAllocator, id + 1, OrtMemTypeDefault, &other));
  REFUSED(CreateAllocator(session, other, &allocator), "does not run on device");
  OK(CreateAllocator(session, device, &allocator));

  float start[] = {1, 2, 3, 4}, item[] = {0};
  int64_t position[] = {0};
  OrtValue *cache, *refused;
  const OrtValue* inputs[] = {WRAP(start, FLOAT, 4), WRAP(position, INT64, 1), WRAP(item, FLOAT, 1)};
  const char *names[] = {"past", "position", "item"}, *output = "present";
  OK(CreateTensorAsOrtValue(allocator, kShape, 1, kFloat, &cache));
  OK(CopyTensors(environment, inputs, &cache, NULL, 1));
  CHECK(is_at(cache, memory_name, id));
  inputs[0] = cache;
  REFUSED(CreateTensorAsOrtValue(allocator, kShape, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, &refused), "on a device");
  REFUSED(CreateValue(inputs, 1, ONNX_TYPE_SEQUENCE, &refused), "on a device");

  OrtIoBinding* binding;
  OK(CreateIoBinding(session, &binding));
  for (int k = 0; k < 3; ++k) OK(BindInput(binding, names[k], inputs[k]));
  OK(BindOutput(binding, output, cache));
  for (position[0] = 1; position[0] < 3; ++position[0]) {
    item[0] -= 10;
    OK(SynchronizeBoundInputs(binding));
    OK(RunWithBinding(session, NULL, binding));
  }
  CHECK(holds(environment, cache, (float[]){1, -10, -20, 4}));

  // A plain run gives its outputs on the CPU.
  const float last[] = {1, -10, -20, -20};
  OrtValue* result = NULL;
  OK(Run(session, NULL, names, inputs, 3, &output, 1, &result));
  CHECK(is_at(result, "Cpu", 0) && holds(environment, result, last));

  void* block;
  OK(AllocatorAlloc(allocator, sizeof last, &block));
  OK(CreateTensorWithDataAsOrtValue(device, block, sizeof last, kShape, 1, kFloat, &result));
  OK(Run(session, NULL, names, inputs, 3, &output, 1, &result));
  CHECK(holds(environment, result, last));
  OK(AllocatorFree(allocator, block));

  OrtAllocator* host;
  OrtValue** results;
  size_t count;
  OK(GetAllocatorWithDefaultOptions(&host));
  OK(BindOutputToDevice(binding, output, device));
  OK(RunWithBinding(session, NULL, binding));
  OK(GetBoundOutputValues(binding, host, &results, &count));
  CHECK(is_at(results[0], memory_name, id) && holds(environment, results[0], last));
  api->ReleaseAllocator(allocator);
  api->ReleaseSession(session);
}
