#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "c_api/table.h"
#include "symfuse/tensor.h"

struct OrtMemoryInfo {
  std::string name = "Cpu";
  OrtAllocatorType allocator = OrtDeviceAllocator;
  int id = 0;
  OrtMemType memory = OrtMemTypeDefault;
  OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_CPU;
  uint32_t vendor = 0;
  OrtDeviceMemoryType device_memory = OrtDeviceMemoryType_DEFAULT;

  bool operator==(const OrtMemoryInfo&) const = default;
};

struct OrtKeyValuePairs {
  std::map<std::string, std::string, std::less<>> entries;
  // What GetKeyValuePairs lends.
  std::vector<const char*> keys;
  std::vector<const char*> values;

  void list_entries();
};

namespace symfuse::c_api {

/// It lasts as long as the process.
const OrtMemoryInfo& memory_at(Location location);
/// Refuses the memory of a kind of device that symfuse lacks.
Location location_of(const OrtMemoryInfo& memory);
/// Of the host, if it does not say.
Location location_of(const OrtAllocator& allocator);
/// Whether symfuse made it. Any other is the caller's, and must see its allocations.
bool is_own_allocator(const OrtAllocator& allocator);

/// An allocator may lack `Free`, as onnxruntime-genai's for names does.
struct GiveBack {
  OrtAllocator* allocator;
  void operator()(void* memory) const {
    if (allocator->Free != nullptr) allocator->Free(allocator, memory);
  }
};

/// Memory that the caller is to free, once it is released to them.
template <typename Item>
using Allocated = std::unique_ptr<Item[], GiveBack>;

void* allocate_bytes(OrtAllocator& allocator, size_t bytes);

template <typename Item>
Allocated<Item> allocate_array(OrtAllocator& allocator, size_t count) {
  return {static_cast<Item*>(allocate_bytes(allocator, count * sizeof(Item))), {&allocator}};
}

/// With a zero at its end.
Allocated<char> allocate_text(OrtAllocator& allocator, std::string_view text);

/// Hands the caller an array of the objects, or null for none.
template <typename Owner>
auto* release_all(OrtAllocator& allocator, std::vector<Owner> objects) {
  auto array = allocate_array<typename Owner::pointer>(allocator, objects.size());
  for (size_t k = 0; k < objects.size(); ++k) array[k] = objects[k].release();
  return array.release();
}

}  // namespace symfuse::c_api
