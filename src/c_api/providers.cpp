// Execution providers, as names for symfuse's devices.
#include <algorithm>

#include "base/algorithm.h"
#include "base/provider_options.h"
#include "c_api/memory.h"
#include "c_api/objects.h"
#include "symfuse/export.h"

struct OrtHardwareDevice {};
struct OrtEpDevice {};

struct OrtCUDAProviderOptionsV2 {
  symfuse::Options entries;
};

namespace symfuse::c_api {
namespace {

struct Provider {
  const char* name;
  std::string_view device;
};

// By Placement.
constexpr std::array<Provider, 3> kProviders = {
    {{"CPUExecutionProvider", "cpu"}, {"CUDAExecutionProvider", "cuda"}, {"OpenCLExecutionProvider", "opencl"}}};
constexpr OrtHardwareDevice kCpuHardware;
constexpr OrtEpDevice kCpuDevice;

const Provider& provider_of(Placement placement) { return kProviders.at(static_cast<size_t>(placement)); }

Options entries_of(const char* const* keys, const char* const* values, size_t count) {
  filled_array_of(keys, count, "keys");
  filled_array_of(values, count, "values");
  Options entries;
  for (size_t k = 0; k < count; ++k) entries[keys[k]] = values[k];
  return entries;
}

/// As in ONNX Runtime, one that cannot be used is refused at once, so that the client can go on without it.
void append_provider(OrtSessionOptions& options, Placement placement, const Options& entries) {
  ProviderSettings settings;
  if (placement != Placement::Host) settings = parse_provider_options(provider_of(placement).name, entries);
  const Location location(placement, settings.device_id);
  const Session trial({}, device_name(location));
  if (options.location) return;
  options.location = location;
  options.settings.merge(settings.options);
}

Placement placement_named(std::string_view name) {
  for (const Provider& provider : kProviders) {
    if (name == provider.name || format("{}ExecutionProvider", name) == provider.name) {
      return static_cast<Placement>(&provider - kProviders.data());
    }
  }
  fail(ErrorCode::Unsupported, "there is no provider '{}'; the choices are CPU, CUDA and OpenCL", name);
}

void define_appending(Table& api) {
  using Settings = OrtSessionOptions;
  using Cuda = OrtCUDAProviderOptionsV2;
  using Texts = const char* const*;
  api.define(&OrtApi::SessionOptionsAppendExecutionProvider,
             [](Settings& options, std::string_view name, Texts keys, Texts values, size_t count) {
               append_provider(options, placement_named(name), entries_of(keys, values, count));
             });
  api.define(&OrtApi::SessionOptionsAppendExecutionProvider_CUDA,
             [](Settings& options, const OrtCUDAProviderOptions& cuda) {
               Options entries{{"device_id", std::to_string(cuda.device_id)},
                               {"user_compute_stream", cuda.has_user_compute_stream != 0 ? "1" : "0"}};
               if (cuda.gpu_mem_limit != 0 && cuda.gpu_mem_limit != SIZE_MAX) entries["gpu_mem_limit"];
               append_provider(options, Placement::Cuda, entries);
             });
  api.define(&OrtApi::SessionOptionsAppendExecutionProvider_CUDA_V2,
             [](Settings& options, const Cuda& cuda) { append_provider(options, Placement::Cuda, cuda.entries); });
  api.define(&OrtApi::CreateCUDAProviderOptions, [](Cuda*& out) { out = new Cuda; });
  api.release(&OrtApi::ReleaseCUDAProviderOptions);
  api.define(&OrtApi::UpdateCUDAProviderOptions, [](Cuda& cuda, Texts keys, Texts values, size_t count) {
    for (const auto& [key, value] : entries_of(keys, values, count)) cuda.entries[key] = value;
  });
  api.define(&OrtApi::GetCUDAProviderOptionsAsString, [](const Cuda& cuda, OrtAllocator& allocator, char*& out) {
    const auto text = [](const auto& entry) { return format("{}={}", entry.first, entry.second); };
    out = allocate_text(allocator, join(cuda.entries, ";", text)).release();
  });

  // GetEpDevices lists only the CPU, so these can choose nothing else.
  api.accept<&OrtApi::SessionOptionsAppendExecutionProvider_V2>();
  api.accept<&OrtApi::SessionOptionsSetEpSelectionPolicy>();
}

const OrtKeyValuePairs* no_entries() {
  static const auto* const pairs = new OrtKeyValuePairs;
  return pairs;
}

void define_listing(Table& api) {
  api.define(&OrtApi::GetAvailableProviders, [](char**& out, int& count) {
    const auto devices = Session::available_devices();
    count = index_of(devices, "cpu") + 1;
    out = new char*[count];
    for (int k = 0; k < count; ++k) {
      out[k] = const_cast<char*>(std::ranges::find(kProviders, devices[k], &Provider::device)->name);
    }
  });
  api.define(&OrtApi::ReleaseAvailableProviders, [](char** providers, int /*count*/) { delete[] providers; });
  api.define(&OrtApi::GetEpDevices, [](const OrtEnv&, const OrtEpDevice* const*& out, size_t& count) {
    static constexpr const OrtEpDevice* kDevices[] = {&kCpuDevice};
    out = kDevices;
    count = std::size(kDevices);
  });
  api.define(&OrtApi::EpDevice_EpName, [](const OrtEpDevice&) { return provider_of(Placement::Host).name; });
  api.define(&OrtApi::EpDevice_EpVendor, [](const OrtEpDevice&) { return "symfuse"; });
  api.define(&OrtApi::EpDevice_EpMetadata, [](const OrtEpDevice&) { return no_entries(); });
  api.define(&OrtApi::EpDevice_EpOptions, [](const OrtEpDevice&) { return no_entries(); });
  api.define(&OrtApi::EpDevice_Device, [](const OrtEpDevice&) { return &kCpuHardware; });
  api.define(&OrtApi::EpDevice_MemoryInfo, [](const OrtEpDevice&, OrtDeviceMemoryType type) {
    return type == OrtDeviceMemoryType_DEFAULT ? &memory_at({}) : nullptr;
  });
  api.define(&OrtApi::HardwareDevice_Type, [](const OrtHardwareDevice&) { return OrtHardwareDeviceType_CPU; });
  api.define(&OrtApi::HardwareDevice_Vendor, [](const OrtHardwareDevice&) { return ""; });
  api.define(&OrtApi::HardwareDevice_Metadata, [](const OrtHardwareDevice&) { return no_entries(); });
}

}  // namespace

std::string device_name(Location location) {
  const std::string_view kind = provider_of(location.placement).device;
  return location.placement == Placement::Host ? std::string(kind) : format("{}:{}", kind, location.device_id);
}

void define_providers(Table& api) {
  define_appending(api);
  define_listing(api);
}

}  // namespace symfuse::c_api

/// What `OrtSessionOptionsAppendExecutionProvider_CUDA` in loader/ calls.
extern "C" SYMFUSE_API OrtStatus* symfuse_onnxruntime_append_cuda(OrtSessionOptions* options, int device_id) {
  using namespace symfuse::c_api;
  try {
    append_provider(to_parameter<OrtSessionOptions&>(options, 0), symfuse::Placement::Cuda,
                    {{"device_id", std::to_string(device_id)}});
    return nullptr;
  } catch (...) {
    return current_status(offsetof(OrtApi, SessionOptionsAppendExecutionProvider_CUDA) / sizeof(void*));
  }
}
