// Making and reading tensors, strings, sequences and maps.
#include <algorithm>

#include "base/algorithm.h"
#include "c_api/memory.h"
#include "c_api/value.h"
#include "symfuse/device.h"

namespace symfuse::c_api {
namespace {

using Type = ONNXTensorElementDataType;
using Value = const OrtValue&;

/// Has no elements yet.
Tensor described_tensor(const int64_t* sizes, size_t rank, Type type, Location location) {
  const auto shape = array_of(sizes, rank, "sizes");
  const DType dtype = from_element_type(type);
  if (location != Location() && (dtype == DType::String || is_packed(dtype))) refuse_on_device(dtype);
  return {dtype, {shape.begin(), shape.end()}, nullptr, nullptr, location};
}

size_t bytes_of(const Tensor& tensor) { return stored_bytes(tensor.dtype(), tensor.element_count()); }

/// `owner` takes the memory over, if there is one.
OrtValue* wrap_tensor(const Tensor& described, void* data, size_t bytes, OrtAllocator* owner) {
  if (described.dtype() == DType::String) {
    fail(ErrorCode::InvalidArgument, "a tensor of strings needs memory of its own; use CreateTensorAsOrtValue");
  }
  room_for(bytes_of(described), static_cast<char*>(data), bytes, "bytes of elements");
  const auto held = owner != nullptr ? std::shared_ptr<void>(data, GiveBack{owner}) : nullptr;
  return new OrtValue{ONNX_TYPE_TENSOR, Tensor(described.dtype(), described.shape(), data, held, described.location())};
}

OrtValue* new_tensor(OrtAllocator& allocator, const Tensor& described) {
  if (is_own_allocator(allocator) || described.dtype() == DType::String || described.element_count() == 0) {
    return new OrtValue{ONNX_TYPE_TENSOR, allocate_tensor(described.dtype(), described.shape(), described.location())};
  }
  return wrap_tensor(described, allocate_bytes(allocator, bytes_of(described)), bytes_of(described), &allocator);
}

void* element_at(const Tensor& tensor, std::span<const int64_t> index) {
  if (tensor.dtype() == DType::String || is_packed(tensor.dtype())) {
    fail(ErrorCode::InvalidArgument, "an element of {} has no address", to_string(tensor.dtype()));
  }
  if (!std::ranges::equal(index, tensor.shape(), [](int64_t at, int64_t size) { return at >= 0 && at < size; })) {
    fail(ErrorCode::InvalidArgument, "{} is no index into {}", shape_text(index), shape_text(tensor.shape()));
  }
  int64_t offset = 0;
  for (size_t k = 0; k < index.size(); ++k) offset = offset * tensor.shape()[k] + index[k];
  return static_cast<char*>(tensor.data()) + offset * element_size(tensor.dtype());
}

std::span<std::string> strings_of(Value value) {
  const Tensor& tensor = tensor_of(value);
  if (tensor.dtype() == DType::String) return tensor.elements<std::string>();
  fail(ErrorCode::InvalidArgument, "expected a tensor of strings, but got one of {}", to_string(tensor.dtype()));
}

std::string& string_at(Value value, size_t index) {
  const auto strings = strings_of(value);
  if (index >= strings.size()) fail(ErrorCode::InvalidArgument, "there is no string {} in {}", index, strings.size());
  return strings[index];
}

size_t total_length(Value value) {
  size_t total = 0;
  for (const std::string& text : strings_of(value)) total += text.size();
  return total;
}

const std::vector<OrtValue>& items_of(Value value) {
  if (value.kind == ONNX_TYPE_SEQUENCE || value.kind == ONNX_TYPE_MAP) return value.items;
  fail(ErrorCode::InvalidArgument, "expected a sequence or a map");
}

bool have_one_type(Value a, Value b) {
  return a.kind == b.kind && a.tensor.dtype() == b.tensor.dtype() &&
         std::ranges::equal(a.items, b.items, have_one_type);
}

OrtValue make_sequence(std::span<const OrtValue* const> items) {
  OrtValue sequence{ONNX_TYPE_SEQUENCE};
  for (const OrtValue* item : items) {
    if ((item->kind != ONNX_TYPE_TENSOR && item->kind != ONNX_TYPE_MAP) || !have_one_type(*item, *items[0])) {
      fail(ErrorCode::InvalidArgument, "a sequence holds tensors, or maps, all of one type");
    }
    // The caller may free what a tensor only borrows as soon as it has released that tensor.
    sequence.items.push_back(item->kind == ONNX_TYPE_TENSOR && !host_tensor_of(*item).owner() ? deep_copy(*item)
                                                                                              : *item);
  }
  return sequence;
}

void define_tensors(Table& api) {
  api.define(&OrtApi::CreateTensorAsOrtValue,
             [](OrtAllocator& allocator, const int64_t* shape, size_t rank, Type type, OrtValue*& out) {
               out = new_tensor(allocator, described_tensor(shape, rank, type, location_of(allocator)));
             });
  api.define(&OrtApi::CreateTensorWithDataAsOrtValue, [](const OrtMemoryInfo& memory, void* data, size_t bytes,
                                                         const int64_t* shape, size_t rank, Type type, OrtValue*& out) {
    out = wrap_tensor(described_tensor(shape, rank, type, location_of(memory)), data, bytes, nullptr);
  });
  api.define(
      &OrtApi::CreateTensorWithDataAndDeleterAsOrtValue,
      [](OrtAllocator& owner, void* data, size_t bytes, const int64_t* shape, size_t rank, Type type, OrtValue*& out) {
        if (owner.Free == nullptr) fail(ErrorCode::InvalidArgument, "the allocator lacks Free");
        out = wrap_tensor(described_tensor(shape, rank, type, location_of(owner)), data, bytes, &owner);
      });
  api.define(&OrtApi::GetTensorMutableData, [](Value value, void*& out) { out = tensor_of(value).data(); });
  api.define(&OrtApi::GetTensorData, [](Value value, const void*& out) { out = tensor_of(value).data(); });
  api.define(&OrtApi::GetTensorSizeInBytes, [](Value value, size_t& out) {
    if (tensor_of(value).dtype() == DType::String) fail(ErrorCode::InvalidArgument, "strings have no fixed size");
    out = bytes_of(value.tensor);
  });
  api.define(&OrtApi::GetTensorMemoryInfo,
             [](Value value, const OrtMemoryInfo*& out) { out = &memory_at(tensor_of(value).location()); });
  api.define(&OrtApi::TensorAt, [](Value value, const int64_t* index, size_t rank, void*& out) {
    out = element_at(host_tensor_of(value), array_of(index, rank, "indices"));
  });
  api.define(&OrtApi::CopyTensors,
             [](const OrtEnv&, const OrtValue* const* from, OrtValue* const* to, OrtSyncStream*, size_t count) {
               filled_array_of(from, count, "sources");
               filled_array_of(to, count, "destinations");
               for (size_t k = 0; k < count; ++k) copy_elements(tensor_of(*from[k]), tensor_of(*to[k]));
             });
}

void define_strings(Table& api) {
  api.define(&OrtApi::FillStringTensor, [](Value value, const char* const* texts, size_t count) {
    const auto strings = strings_of(value);
    if (count != strings.size()) fail(ErrorCode::InvalidArgument, "expected {} strings, not {}", strings.size(), count);
    std::ranges::copy(filled_array_of(texts, count, "strings"), strings.begin());
  });
  api.define(&OrtApi::FillStringTensorElement,
             [](Value value, std::string_view text, size_t index) { string_at(value, index) = text; });
  api.define(&OrtApi::GetResizedStringTensorElementBuffer, [](Value value, size_t index, size_t length, char*& out) {
    string_at(value, index).resize(length);
    out = string_at(value, index).data();
  });
  api.define(&OrtApi::GetStringTensorDataLength, [](Value value, size_t& out) { out = total_length(value); });
  api.define(&OrtApi::GetStringTensorContent,
             [](Value value, void* buffer, size_t bytes, size_t* starts, size_t count) {
               char* const first = room_for(total_length(value), static_cast<char*>(buffer), bytes, "bytes").data();
               auto start = room_for(strings_of(value).size(), starts, count, "offsets").begin();
               char* next = first;
               for (const std::string& text : strings_of(value)) {
                 *start++ = next - first;
                 next = std::copy(text.begin(), text.end(), next);
               }
             });
  api.define(&OrtApi::GetStringTensorElementLength,
             [](Value value, size_t index, size_t& out) { out = string_at(value, index).size(); });
  api.define(&OrtApi::GetStringTensorElement, [](Value value, size_t bytes, size_t index, void* buffer) {
    const std::string& text = string_at(value, index);
    std::ranges::copy(text, room_for(text.size(), static_cast<char*>(buffer), bytes, "bytes").begin());
  });
}

void define_containers(Table& api) {
  api.define(&OrtApi::CreateValue, [](const OrtValue* const* parts, size_t count, ONNXType kind, OrtValue*& out) {
    const auto items = filled_array_of(parts, count, "values");
    if (kind == ONNX_TYPE_MAP && count == 2) {
      out = new OrtValue(make_map(host_tensor_of(*items[0]), host_tensor_of(*items[1])));
    } else if (kind == ONNX_TYPE_SEQUENCE) {
      out = new OrtValue(make_sequence(items));
    } else {
      fail(ErrorCode::InvalidArgument, "expected a sequence, or a map of two tensors");
    }
  });
  api.define(&OrtApi::GetValueCount, [](Value value, size_t& out) { out = items_of(value).size(); });
  api.define(&OrtApi::GetValue, [](Value value, int index, OrtAllocator& /*allocator*/, OrtValue*& out) {
    const int count = count_of(items_of(value));
    if (index < 0 || index >= count) fail(ErrorCode::InvalidArgument, "there is no item {} in {}", index, count);
    out = new OrtValue(deep_copy(value.items[index]));
  });
}

}  // namespace

void define_values(Table& api) {
  api.release(&OrtApi::ReleaseValue);
  api.define(&OrtApi::GetValueType, [](Value value, ONNXType& out) { out = value.kind; });
  api.define(&OrtApi::HasValue, [](Value value, int& out) { out = value.kind != ONNX_TYPE_UNKNOWN; });
  api.define(&OrtApi::IsTensor, [](Value value, int& out) { out = value.kind == ONNX_TYPE_TENSOR; });
  api.define(&OrtApi::IsSparseTensor, [](Value value, int& out) { out = value.kind == ONNX_TYPE_SPARSETENSOR; });
  define_tensors(api);
  define_strings(api);
  define_containers(api);
}

}  // namespace symfuse::c_api
