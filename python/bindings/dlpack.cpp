// The layouts are those of DLPack 1.3.
#include "dlpack.h"

#include <array>

namespace symfuse::python {
namespace {

constexpr const char* kUnusedCapsule = "dltensor_versioned";

struct ManagedTensor {
  std::array<uint32_t, 2> version;
  void* manager;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

struct ExchangeApi {
  std::array<uint32_t, 2> version;
  void* previous;
  void* allocate;
  int (*from_object)(void* object, ManagedTensor** made);
  void* to_object;
  void* view_object;
  int (*current_stream)(int device_type, int32_t device, void** stream);
};

void delete_if_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kUnusedCapsule) == 0) return;
  auto* managed = static_cast<ManagedTensor*>(PyCapsule_GetPointer(capsule, kUnusedCapsule));
  if (managed->deleter != nullptr) managed->deleter(managed);
}

/// A capsule, if the producer has DLPack's C interface and works on CUDA's default stream. Going through `__dlpack__`
/// takes longer than a small kernel runs.
nb::object quick_capsule(nb::handle value) {
  const nb::object table = nb::getattr(value.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") == 0) return {};
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  ManagedTensor* managed = nullptr;
  if (api->version[0] != 1 || api->from_object(value.ptr(), &managed) != 0) return {};
  nb::object capsule = checked(PyCapsule_New(managed, kUnusedCapsule, delete_if_unused));
  const nb::dlpack::dltensor& tensor = managed->tensor;
  void* stream = nullptr;
  // A complex tensor may be conjugated lazily, which only `__dlpack__` notices.
  const bool is_ready = tensor.device.device_type == kDlpackCuda &&
                        tensor.dtype.code != static_cast<uint8_t>(nb::dlpack::dtype_code::Complex) &&
                        api->current_stream(kDlpackCuda, tensor.device.device_id, &stream) == 0 &&
                        reinterpret_cast<intptr_t>(stream) <= kLegacyStream;
  return is_ready ? capsule : nb::object();
}

}  // namespace

DlpackArray import_dlpack(nb::handle value) {
  DlpackArray array;
  if (const nb::object capsule = quick_capsule(value); capsule && nb::try_cast(capsule, array)) return array;
  PyErr_Clear();
  if (!nb::try_cast(value, array)) return {};
  // Unless it is told the stream, PyTorch orders nothing.
  if (array.device_type() == kDlpackCuda) {
    try {
      value.attr("__dlpack__")(nb::arg("stream") = kLegacyStream);
    } catch (const nb::python_error&) {  // NOLINT(bugprone-empty-catch): without that argument, the stream is implied
    }
  }
  return array;
}

}  // namespace symfuse::python
