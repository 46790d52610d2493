#include "graph/tensor_reader.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/protobuf.h"
#include "base/scalar.h"
#include "graph/limits.h"
#include "graph/onnx_fields.h"

namespace symfuse::graph {

struct TensorReader::Header {
  std::string_view message;
  std::string_view name;
  int64_t data_type = 0;
  std::vector<int64_t> shape;
  std::string_view raw_data;
  bool segmented = false;
  bool external = false;
  std::string_view location, offset, length;  // of external data
};

namespace {

namespace field = onnx_field::tensor;

/// Smaller tensors are copied if they are misaligned, so that shapes and axes can be read as plain arrays.
constexpr size_t kSmallestUnaligned = 4096;

int64_t count_elements(const std::vector<int64_t>& shape) {
  if (shape.size() > kMostRank) {
    fail(ErrorCode::Unsupported, "its rank is {}, and the limit is {}", shape.size(), kMostRank);
  }
  if (any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorCode::InvalidGraph, "its shape {} has a negative size", shape_text(shape));
  }
  // Sizes beside a 0 must not overflow either, since strides are made of them.
  checked_element_count(mapped(shape, [](int64_t size) { return size == 0 ? 1 : size; }));
  return checked_element_count(shape);
}

/// Types narrower than a byte are packed in files, lowest bits first.
size_t stored_bytes(DType type, int64_t count) {
  const int bits = info(type).bits;
  return bits < 8 ? ceil_div(count * bits, 8) : count * element_size(type);
}

void check_length(size_t found, size_t needed, std::string_view unit, DType type, std::span<const int64_t> shape) {
  if (found == needed) return;
  fail(ErrorCode::InvalidGraph, "its data has the wrong length: {} {}, where {} of shape {} needs {}", found, unit,
       to_string(type), shape_text(shape), needed);
}

Tensor unpack(DType type, const std::vector<int64_t>& shape, std::string_view packed) {
  Tensor tensor(type, shape);
  const auto bits = static_cast<unsigned>(info(type).bits);
  const auto* next = reinterpret_cast<const uint8_t*>(packed.data());
  unsigned window = 0;
  unsigned held = 0;
  for (uint8_t& element : tensor.elements<uint8_t>()) {
    if (held < bits) {
      window |= static_cast<unsigned>(*next++) << held;
      held += 8;
    }
    element = window & ((1U << bits) - 1);
    window >>= bits;
    held -= bits;
  }
  return tensor;
}

Tensor from_stored(DType type, const std::vector<int64_t>& shape, SharedBytes stored) {
  const std::string_view bytes = stored.bytes;
  check_length(bytes.size(), stored_bytes(type, checked_element_count(shape)), "bytes", type, shape);
  if (bytes.empty()) return {type, shape};
  if (info(type).bits < 8) return unpack(type, shape, bytes);
  if (type == DType::Bool && any_of(bytes, [](char byte) { return byte != 0 && byte != 1; })) {
    Tensor tensor(type, shape);
    std::transform(bytes.begin(), bytes.end(), tensor.elements<bool>().begin(), [](char byte) { return byte != 0; });
    return tensor;
  }
  const bool aligned = reinterpret_cast<uintptr_t>(bytes.data()) % element_size(type) == 0;
  if (!aligned && bytes.size() < kSmallestUnaligned) return Tensor::copy_of({type, shape, bytes.data()});
  return {type, shape, const_cast<char*>(bytes.data()), std::move(stored.owner)};
}

SharedBytes share(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

/// The contents of float_data or double_data: in place if they are in one piece.
SharedBytes gather_floats(const SharedBytes& message, uint32_t tag, size_t width) {
  std::vector<std::string_view> pieces;
  for (FieldReader fields(message.bytes); fields.next();) {
    if (fields.tag() == tag) pieces.push_back(fields.fixed_width_elements(width));
  }
  if (pieces.size() == 1) return {pieces.front(), message.owner};
  return share(join(pieces, "", std::identity()));
}

/// The elements of an integer field, which also holds the bits of the narrow floats.
Tensor from_integers(DType type, const std::vector<int64_t>& shape, std::string_view message) {
  uint32_t tag = type == DType::Int64 ? field::kInt64Data : field::kInt32Data;
  if (type == DType::UInt32 || type == DType::UInt64) tag = field::kUInt64Data;
  // An entry holds a packed byte of 2-bit or 4-bit elements, but only one 6-bit element.
  const bool six_bits = info(type).bits == 6;
  const size_t width = element_size(type);
  std::string stored;
  for (FieldReader fields(message); fields.next();) {
    if (fields.tag() != tag) continue;
    fields.integers([&](int64_t value) {
      if (type == DType::Bool) value = value != 0 ? 1 : 0;
      if (six_bits) value &= 0x3f;
      stored.append(reinterpret_cast<const char*>(&value), width);
    });
  }
  const int64_t count = checked_element_count(shape);
  check_length(stored.size() / width, six_bits ? count : stored_bytes(type, count) / width, "entries", type, shape);
  if (info(type).bits < 8 && !six_bits) return unpack(type, shape, stored);
  return Tensor::copy_of({type, shape, stored.data()});
}

Tensor from_strings(const std::vector<int64_t>& shape, std::string_view message) {
  std::vector<std::string> strings;
  for (FieldReader fields(message); fields.next();) {
    if (fields.tag() == field::kStringData) strings.emplace_back(fields.bytes());
  }
  check_length(strings.size(), checked_element_count(shape), "entries", DType::String, shape);
  return Tensor::copy_of({DType::String, shape, strings.data()});
}

size_t parse_extent(std::string_view key, std::string_view text) {
  size_t number = 0;
  if (text.empty()) return number;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::InvalidGraph, "the {} of its external data, '{}', is no count of bytes", key, text);
  }
  return number;
}

/// The row-major position of each entry. Indices are either such positions or rows of coordinates.
std::vector<int64_t> sparse_positions(const Tensor& indices, int64_t entries, const std::vector<int64_t>& shape) {
  if (entries == 0) return {};
  const bool flat = indices.shape() == std::vector{entries};
  if (!is_signed(indices.dtype()) || (!flat && indices.shape() != std::vector<int64_t>{entries, count_of(shape)})) {
    fail(ErrorCode::InvalidGraph, "its indices, {} of shape {}, do not fit {} values in the shape {}",
         to_string(indices.dtype()), shape_text(indices.shape()), entries, shape_text(shape));
  }
  const std::vector<int64_t> extents = flat ? std::vector{checked_element_count(shape)} : shape;
  std::vector<int64_t> positions(entries);
  int64_t next = 0;
  for (int64_t& position : positions) {
    for (const int64_t extent : extents) {
      const int64_t index = load_scalar(indices.data(), next++, indices.dtype());
      if (index < 0 || index >= extent) {
        fail(ErrorCode::InvalidGraph, "its index {} is out of range for the shape {}", index, shape_text(shape));
      }
      position = position * extent + index;
    }
  }
  return positions;
}

Tensor densify(const Tensor& values, const Tensor& indices, const std::vector<int64_t>& shape) {
  const std::vector<int64_t> positions = sparse_positions(indices, values.element_count(), shape);
  const size_t width = element_size(values.dtype());
  // Unlike a memset, calloc leaves the pages without entries untouched.
  const std::shared_ptr<void> zeros(std::calloc(checked_element_count(shape) + 1, width), std::free);
  if (!zeros) fail(ErrorCode::OutOfMemory, "there is no memory for the shape {}", shape_text(shape));
  const auto* value = static_cast<const char*>(values.data());
  for (const int64_t position : positions) {
    std::memcpy(static_cast<char*>(zeros.get()) + position * width, value, width);
    value += width;
  }
  return {values.dtype(), shape, zeros.get(), zeros};
}

[[noreturn]] void blame(std::string_view name, const Error& error) {
  fail(error.code(), "the tensor{}: {}", name.empty() ? "" : format(" '{}'", name), error.what());
}

}  // namespace

bool is_git_lfs_pointer(std::string_view bytes) {
  return bytes.size() < 1024 && bytes.starts_with("version https://git-lfs.");
}

TensorReader::Header TensorReader::read_header(std::string_view message) {
  Header header{.message = message};
  for (FieldReader fields(message); fields.next();) {
    switch (fields.tag()) {
      case field::kName: header.name = fields.bytes(); break;
      case field::kDataType: header.data_type = fields.integer(); break;
      case field::kDims: fields.integers([&](int64_t size) { header.shape.push_back(size); }); break;
      case field::kRawData: header.raw_data = fields.bytes(); break;
      case field::kSegment: header.segmented = true; break;
      case field::kDataLocation: header.external = fields.integer() != 0; break;
      case field::kExternalData: {
        const auto [key, value] = onnx_field::read_string_pair(fields.bytes());
        if (key == "location") header.location = value;
        if (key == "offset") header.offset = value;
        if (key == "length") header.length = value;
        break;
      }
      default: break;
    }
  }
  return header;
}

SharedBytes TensorReader::external_bytes(const Header& header, size_t needed) {
  const size_t offset = parse_extent("offset", header.offset);
  const size_t stated = parse_extent("length", header.length);
  const size_t length = stated == 0 ? needed : stated;
  const SharedBytes& file = external_files_.open(header.location);
  if (is_git_lfs_pointer(file.bytes)) {
    fail(ErrorCode::InvalidGraph, "its external data file '{}' is a Git LFS pointer; run `git lfs pull`",
         header.location);
  }
  if (offset > file.bytes.size() || length > file.bytes.size() - offset) {
    fail(ErrorCode::InvalidGraph, "its external data file '{}' is truncated: it has {} bytes, and {} are needed at {}",
         header.location, file.bytes.size(), length, offset);
  }
  return {file.bytes.substr(offset, length), file.owner};
}

Tensor TensorReader::decode(const Header& header) {
  const std::optional<DType> known = dtype_from_onnx(header.data_type);
  if (!known) {
    fail(header.data_type > 0 ? ErrorCode::Unsupported : ErrorCode::InvalidGraph, "its element type {} is unknown",
         header.data_type);
  }
  if (header.segmented) fail(ErrorCode::Unsupported, "tensors in segments are not supported");
  const DType type = *known;
  const std::vector<int64_t>& shape = header.shape;
  const int64_t count = count_elements(shape);
  if (type == DType::String) return from_strings(shape, header.message);
  if (header.external) return from_stored(type, shape, external_bytes(header, stored_bytes(type, count)));
  if (!header.raw_data.empty()) return from_stored(type, shape, {header.raw_data, owner_});
  if (type == DType::Float32 || type == DType::Complex64) {
    return from_stored(type, shape, gather_floats({header.message, owner_}, field::kFloatData, sizeof(float)));
  }
  if (type == DType::Float64 || type == DType::Complex128) {
    return from_stored(type, shape, gather_floats({header.message, owner_}, field::kDoubleData, sizeof(double)));
  }
  return from_integers(type, shape, header.message);
}

const Tensor* TensorReader::replacement(std::string_view name) const {
  const auto found = replacements_.find(name);
  return found == replacements_.end() ? nullptr : &found->second;
}

bool TensorReader::is_self_contained(std::string_view message, bool is_initializer) const {
  const Header header = read_header(message);
  return !header.external && (!is_initializer || replacement(header.name) == nullptr);
}

NamedTensor TensorReader::read(std::string_view message, bool is_initializer) {
  const Header header = read_header(message);
  try {
    const Tensor* given = is_initializer ? replacement(header.name) : nullptr;
    if (given == nullptr) return {header.name, decode(header)};
    const DType type = dtype_from_onnx(header.data_type).value_or(DType::Undefined);
    if (given->dtype() != type || given->shape() != header.shape) {
      fail(ErrorCode::InvalidArgument, "it is {}{}, but the value given in its place is {}{}", to_string(type),
           shape_text(header.shape), to_string(given->dtype()), shape_text(given->shape()));
    }
    return {header.name, *given};
  } catch (const Error& error) {
    blame(header.name, error);
  }
}

NamedTensor TensorReader::read_sparse(std::string_view message) {
  namespace sparse = onnx_field::sparse_tensor;
  NamedTensor values;
  Tensor indices;
  std::vector<int64_t> shape;
  for (FieldReader fields(message); fields.next();) {
    if (fields.tag() == sparse::kValues) {
      values = read(fields.bytes());
    } else if (fields.tag() == sparse::kIndices) {
      indices = read(fields.bytes()).tensor;
    } else if (fields.tag() == sparse::kDims) {
      fields.integers([&](int64_t size) { shape.push_back(size); });
    }
  }
  try {
    const DType type = values.tensor.dtype();
    if (type == DType::Undefined) fail(ErrorCode::InvalidGraph, "it is sparse and has no values");
    if (type == DType::String) fail(ErrorCode::Unsupported, "sparse tensors of strings are not supported");
    sparse_bytes_ += count_elements(shape) * static_cast<int64_t>(element_size(type));
    if (sparse_bytes_ > kMostSparseBytes) {
      fail(ErrorCode::Unsupported, "made dense, the sparse tensors pass the limit of {} bytes", kMostSparseBytes);
    }
    return {values.name, densify(values.tensor, indices, shape)};
  } catch (const Error& error) {
    blame(values.name, error);
  }
}

}  // namespace symfuse::graph
