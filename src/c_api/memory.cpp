// Allocators, descriptions of memory, and lists of keys and values.
#include "c_api/memory.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/memory.h"
#include "c_api/objects.h"
#include "symfuse/device.h"

struct OrtArenaCfg {};

void OrtKeyValuePairs::list_entries() {
  keys.clear();
  values.clear();
  for (const auto& [key, value] : entries) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
}

namespace symfuse::c_api {
namespace {

constexpr uint32_t kNvidia = 0x10DE;

void* allocate_aligned(OrtAllocator* /*allocator*/, size_t bytes) {
  void* memory = nullptr;
  return bytes > 0 && posix_memalign(&memory, kBufferAlignment, bytes) == 0 ? memory : nullptr;
}

struct HostAllocator : OrtAllocator {
  explicit HostAllocator(OrtMemoryInfo described) : OrtAllocator(), memory(std::move(described)) {
    version = ORT_API_VERSION;
    Alloc = Reserve = allocate_aligned;
    Free = [](OrtAllocator*, void* block) { std::free(block); };
    Info = [](const OrtAllocator* self) { return &static_cast<const HostAllocator*>(self)->memory; };
  }

  OrtMemoryInfo memory;
};

struct DeviceAllocator : HostAllocator {
  explicit DeviceAllocator(OrtMemoryInfo described) : HostAllocator(std::move(described)) {
    Alloc = Reserve = allocate;
    Free = [](OrtAllocator* allocator, void* block) {
      auto& self = *static_cast<DeviceAllocator*>(allocator);
      const std::lock_guard lock(self.mutex);
      self.blocks.erase(block);
    };
  }

  static void* allocate(OrtAllocator* allocator, size_t bytes) {
    auto& self = *static_cast<DeviceAllocator*>(allocator);
    try {
      const Tensor block = allocate_tensor(DType::UInt8, {static_cast<int64_t>(bytes)}, location_of(self.memory));
      const std::lock_guard lock(self.mutex);
      return self.blocks.emplace(block.data(), block).first->first;
    } catch (...) {
      log_current_exception(offsetof(OrtApi, AllocatorAlloc) / sizeof(void*));
      return nullptr;
    }
  }

  std::mutex mutex;
  std::map<void*, Tensor> blocks;
};

OrtAllocator* default_allocator() {
  static auto* const allocator = new HostAllocator({});  // Never destroyed, since clients free memory during exit.
  return allocator;
}

void define_memory_infos(Table& api) {
  api.define(&OrtApi::CreateCpuMemoryInfo, [](OrtAllocatorType allocator, OrtMemType memory, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo{.allocator = allocator, .memory = memory};
  });
  api.define(&OrtApi::CreateMemoryInfo,
             [](std::string_view name, OrtAllocatorType allocator, int id, OrtMemType memory, OrtMemoryInfo*& out) {
               const bool is_host = name.starts_with("Cpu") || name.ends_with("Pinned");
               const auto device = is_host ? OrtMemoryInfoDeviceType_CPU : OrtMemoryInfoDeviceType_GPU;
               out = new OrtMemoryInfo{std::string(name), allocator, id, memory, device, name == "Cuda" ? kNvidia : 0};
             });
  api.define(&OrtApi::CreateMemoryInfo_V2,
             [](std::string_view name, OrtMemoryInfoDeviceType device, uint32_t vendor, int32_t id,
                OrtDeviceMemoryType memory, size_t alignment, OrtAllocatorType allocator, OrtMemoryInfo*& out) {
               if (alignment > kBufferAlignment) {
                 fail(ErrorCode::Unsupported, "memory is aligned to {} bytes, not {}", kBufferAlignment, alignment);
               }
               out = new OrtMemoryInfo{std::string(name), allocator, id, OrtMemTypeDefault, device, vendor, memory};
             });
  api.release(&OrtApi::ReleaseMemoryInfo);
  using Info = const OrtMemoryInfo&;
  api.define(&OrtApi::CompareMemoryInfo, [](Info a, Info b, int& out) { out = a == b ? 0 : -1; });
  api.define(&OrtApi::MemoryInfoGetName, [](Info info, const char*& out) { out = info.name.c_str(); });
  api.define(&OrtApi::MemoryInfoGetId, [](Info info, int& out) { out = info.id; });
  api.define(&OrtApi::MemoryInfoGetMemType, [](Info info, OrtMemType& out) { out = info.memory; });
  api.define(&OrtApi::MemoryInfoGetType, [](Info info, OrtAllocatorType& out) { out = info.allocator; });
  api.define(&OrtApi::MemoryInfoGetDeviceType, [](Info info, OrtMemoryInfoDeviceType& out) { out = info.device; });
  api.define(&OrtApi::MemoryInfoGetDeviceMemType, [](Info info) { return info.device_memory; });
  api.define(&OrtApi::MemoryInfoGetVendorId, [](Info info) { return info.vendor; });
}

void define_allocators(Table& api) {
  api.define(&OrtApi::GetAllocatorWithDefaultOptions, [](OrtAllocator*& out) { out = default_allocator(); });
  api.define(&OrtApi::GetSharedAllocator, [](OrtEnv&, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    out = memory.device == OrtMemoryInfoDeviceType_CPU ? default_allocator() : nullptr;
  });
  api.define(&OrtApi::CreateAllocator, [](const OrtSession& session, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    const Location location = location_of(memory);
    if (location != Location() && location != session.location) {
      fail(ErrorCode::InvalidArgument, "the session does not run on device {} of '{}'", memory.id, memory.name);
    }
    out = location == Location() ? new HostAllocator(memory) : new DeviceAllocator(memory);
  });
  api.define(&OrtApi::ReleaseAllocator, [](OrtAllocator* allocator) {
    if (allocator == nullptr || allocator == default_allocator() || !is_own_allocator(*allocator)) return;
    if (allocator->Alloc == DeviceAllocator::allocate) return delete static_cast<DeviceAllocator*>(allocator);
    delete static_cast<HostAllocator*>(allocator);
  });
  api.define(&OrtApi::AllocatorAlloc,
             [](OrtAllocator& allocator, size_t bytes, void*& out) { out = allocate_bytes(allocator, bytes); });
  api.define(&OrtApi::AllocatorFree, [](OrtAllocator& allocator, void* block) { GiveBack{&allocator}(block); });
  api.define(&OrtApi::AllocatorGetInfo, [](const OrtAllocator& allocator, const OrtMemoryInfo*& out) {
    if (allocator.Info == nullptr) fail(ErrorCode::InvalidArgument, "the allocator lacks Info");
    out = allocator.Info(&allocator);
  });

  // Each session plans its own memory.
  api.define(&OrtApi::CreateArenaCfg, [](size_t, int, int, int, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  api.define(&OrtApi::CreateArenaCfgV2,
             [](const char* const*, const size_t*, size_t, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  api.release(&OrtApi::ReleaseArenaCfg);
  api.accept<&OrtApi::CreateAndRegisterAllocator>();
  api.accept<&OrtApi::CreateAndRegisterAllocatorV2>();
  api.accept<&OrtApi::RegisterAllocator>();
  api.accept<&OrtApi::UnregisterAllocator>();
}

void define_key_value_pairs(Table& api) {
  api.define(&OrtApi::CreateKeyValuePairs, [](OrtKeyValuePairs*& out) { out = new OrtKeyValuePairs; });
  api.release(&OrtApi::ReleaseKeyValuePairs);
  api.define(&OrtApi::AddKeyValuePair, [](OrtKeyValuePairs& pairs, std::string_view key, std::string_view value) {
    if (!key.empty()) pairs.entries[std::string(key)] = value;
    pairs.list_entries();
  });
  api.define(&OrtApi::RemoveKeyValuePair, [](OrtKeyValuePairs& pairs, std::string_view key) {
    pairs.entries.erase(std::string(key));
    pairs.list_entries();
  });
  api.define(&OrtApi::GetKeyValue, [](const OrtKeyValuePairs& pairs, std::string_view key) {
    const auto found = pairs.entries.find(key);
    return found != pairs.entries.end() ? found->second.c_str() : nullptr;
  });
  api.define(&OrtApi::GetKeyValuePairs,
             [](const OrtKeyValuePairs& pairs, const char* const*& keys, const char* const*& values, size_t& count) {
               keys = pairs.keys.data();
               values = pairs.values.data();
               count = pairs.keys.size();
             });
}

}  // namespace

const OrtMemoryInfo& memory_at(Location location) {
  if (location.placement == Placement::Host) return *default_allocator()->Info(default_allocator());
  static auto* const mutex = new std::mutex;
  static auto* const known = new std::map<std::pair<Placement, int>, OrtMemoryInfo>;
  const bool is_cuda = location.placement == Placement::Cuda;
  const OrtMemoryInfo memory{.name = is_cuda ? "Cuda" : "OpenCL",
                             .id = location.device_id,
                             .device = OrtMemoryInfoDeviceType_GPU,
                             .vendor = is_cuda ? kNvidia : 0};
  const std::lock_guard lock(*mutex);
  return known->try_emplace({location.placement, location.device_id}, memory).first->second;
}

Location location_of(const OrtMemoryInfo& memory) {
  if (memory.device == OrtMemoryInfoDeviceType_CPU || memory.device_memory == OrtDeviceMemoryType_HOST_ACCESSIBLE ||
      memory.memory != OrtMemTypeDefault) {
    return {};
  }
  if (memory.vendor == kNvidia || memory.name == "Cuda") return {Placement::Cuda, memory.id};
  if (memory.name == "OpenCL") return {Placement::OpenCL, memory.id};
  fail(ErrorCode::Unsupported, "the memory '{}' is a device's, but neither CUDA's nor OpenCL's", memory.name);
}

Location location_of(const OrtAllocator& allocator) {
  const OrtMemoryInfo* memory = allocator.Info != nullptr ? allocator.Info(&allocator) : nullptr;
  return memory != nullptr ? location_of(*memory) : Location();
}

bool is_own_allocator(const OrtAllocator& allocator) {
  return allocator.Alloc == allocate_aligned || allocator.Alloc == DeviceAllocator::allocate;
}

void* allocate_bytes(OrtAllocator& allocator, size_t bytes) {
  if (allocator.Alloc == nullptr) fail(ErrorCode::InvalidArgument, "the allocator lacks Alloc");
  void* memory = bytes > 0 ? allocator.Alloc(&allocator, bytes) : nullptr;
  if (memory == nullptr && bytes > 0) fail(ErrorCode::OutOfMemory, "the allocator could not give {} bytes", bytes);
  return memory;
}

Allocated<char> allocate_text(OrtAllocator& allocator, std::string_view text) {
  auto copy = allocate_array<char>(allocator, text.size() + 1);
  *std::copy(text.begin(), text.end(), copy.get()) = '\0';
  return copy;
}

void define_memory(Table& api) {
  define_memory_infos(api);
  define_allocators(api);
  define_key_value_pairs(api);
}

}  // namespace symfuse::c_api
