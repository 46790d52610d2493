// Allocators, descriptions of memory, and lists of keys and values.
#include "c_api/memory.h"

#include <algorithm>
#include <cstdlib>

#include "base/memory.h"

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
               out = new OrtMemoryInfo{std::string(name), allocator, id, memory, device};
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
  api.define(&OrtApi::CreateAllocator, [](const OrtSession&, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    require_host_memory(memory);
    out = new HostAllocator(memory);
  });
  api.define(&OrtApi::ReleaseAllocator, [](OrtAllocator* allocator) {
    if (allocator == nullptr || allocator == default_allocator() || !is_own_allocator(*allocator)) return;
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

const OrtMemoryInfo& host_memory() { return *default_allocator()->Info(default_allocator()); }

void require_host_memory(const OrtMemoryInfo& memory) {
  if (memory.device == OrtMemoryInfoDeviceType_CPU || memory.device_memory == OrtDeviceMemoryType_HOST_ACCESSIBLE)
    return;
  fail(ErrorCode::Unsupported, "the memory '{}' is a device's, but the C API works on the CPU only", memory.name);
}

bool is_own_allocator(const OrtAllocator& allocator) { return allocator.Alloc == allocate_aligned; }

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
