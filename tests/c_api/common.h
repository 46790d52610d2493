// What the C programs share.
#pragma once

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const OrtApi* api;

static void require(OrtStatus* status, int line) {
  if (status == NULL) return;
  fprintf(stderr, "line %d: %s\n", line, api->GetErrorMessage(status));
  exit(1);
}

#define OK(call) require(api->call, __LINE__)

static OrtValue* wrap(void* data, size_t bytes, ONNXTensorElementDataType type, size_t rank, const int64_t* shape) {
  OrtMemoryInfo* memory;
  OrtValue* value;
  OK(CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  OK(CreateTensorWithDataAsOrtValue(memory, data, bytes, shape, rank, type, &value));
  api->ReleaseMemoryInfo(memory);
  return value;
}

#define WRAP(array, type, ...)                                                                                         \
  wrap(array, sizeof(array), ONNX_TENSOR_ELEMENT_DATA_TYPE_##type, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
       (int64_t[]){__VA_ARGS__})
