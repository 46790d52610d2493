#include "graph/onnx_writer.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <protozero/pbf_writer.hpp>

#include "base/algorithm.h"
#include "base/dtype.h"
#include "graph/limits.h"
#include "graph/onnx_fields.h"
#include "graph/onnx_messages.h"

namespace symfuse::graph {
namespace {

namespace fs = std::filesystem;

/// Protobuf's limit is 2 GiB, and nodes need room too.
constexpr size_t kMostInlineBytes = size_t{1800} << 20;

enum class Message : uint8_t {
  Model,
  Function,
  Graph,
  Node,
  Attribute,
  Sparse,
  Initializer,
  Tensor,
  Input,
  Type,
  TensorType,
  Shape,
  Dimension
};

/// A field on the way to a tensor or to a dimension of an input. All other fields are copied as they are.
struct Edge {
  Message parent;
  uint32_t tag;
  Message child;
};

constexpr std::array<Edge, 19> kEdges = {{
    {Message::Model, onnx_field::model::kGraph, Message::Graph},
    {Message::Model, onnx_field::model::kFunctions, Message::Function},
    {Message::Function, onnx_field::function::kNode, Message::Node},
    {Message::Function, onnx_field::function::kAttributeProto, Message::Attribute},
    {Message::Graph, onnx_field::graph::kNode, Message::Node},
    {Message::Graph, onnx_field::graph::kInitializer, Message::Initializer},
    {Message::Graph, onnx_field::graph::kSparseInitializer, Message::Sparse},
    {Message::Graph, onnx_field::graph::kInput, Message::Input},
    {Message::Node, onnx_field::node::kAttribute, Message::Attribute},
    {Message::Attribute, onnx_field::attribute::kTensor, Message::Tensor},
    {Message::Attribute, onnx_field::attribute::kTensors, Message::Tensor},
    {Message::Attribute, onnx_field::attribute::kGraph, Message::Graph},
    {Message::Attribute, onnx_field::attribute::kSparseTensor, Message::Sparse},
    {Message::Sparse, onnx_field::sparse_tensor::kValues, Message::Tensor},
    {Message::Sparse, onnx_field::sparse_tensor::kIndices, Message::Tensor},
    {Message::Input, onnx_field::value_info::kType, Message::Type},
    {Message::Type, onnx_field::type::kTensor, Message::TensorType},
    {Message::TensorType, onnx_field::type::kShape, Message::Shape},
    {Message::Shape, onnx_field::type::kDim, Message::Dimension},
}};

/// Takes its place only once it is whole, so that a failure loses nothing and a session that maps the old one is safe.
class NewFile {
 public:
  explicit NewFile(const fs::path& path) {
    std::error_code error;
    path_ = fs::weakly_canonical(fs::absolute(path, error), error);
    if (error) refuse(path, error.message());
    if (fs::exists(path_, error) && !fs::is_regular_file(path_, error)) refuse(path_, "it is not a regular file");
    partial_ = format("{}.{}.partial", path_.string(), syscall(SYS_gettid));
    stream_.open(partial_, std::ios::binary);
    check();
  }
  ~NewFile() { unlink(partial_.c_str()); }
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  const fs::path& path() const { return path_; }

  /// Gives the offset.
  int64_t append(std::string_view bytes) {
    const int64_t offset = round_up(stream_.tellp(), 64);
    stream_.seekp(offset).write(bytes.data(), std::ssize(bytes)).flush();
    check();
    return offset;
  }

  void publish() {
    stream_.close();
    check();
    std::error_code error;
    fs::rename(partial_, path_, error);
    if (error) refuse(path_, error.message());
  }

  [[noreturn]] static void refuse(const fs::path& path, std::string_view cause) {
    fail(ErrorCode::InvalidArgument, "cannot write '{}': {}", path.string(), cause);
  }

 private:
  void check() const {
    if (!stream_) refuse(path_, std::generic_category().message(errno));
  }

  fs::path path_;
  std::string partial_;
  std::ofstream stream_;
};

/// Types narrower than a byte are packed in files, lowest bits first.
std::string packed(const Tensor& tensor) {
  const auto bits = static_cast<unsigned>(info(tensor.dtype()).bits);
  std::string bytes;
  unsigned window = 0;
  unsigned held = 0;
  for (const uint8_t element : tensor.elements<uint8_t>()) {
    window |= (element & ((1U << bits) - 1)) << held;
    for (held += bits; held >= 8; held -= 8, window >>= 8) bytes.push_back(static_cast<char>(window));
  }
  if (held > 0) bytes.push_back(static_cast<char>(window));
  return bytes;
}

class ModelWriter {
 public:
  ModelWriter(ModelFile& file, const OutputFile& output_file, NewFile* data)
      : file_(file), output_file_(output_file), data_(data) {}

  std::string encode() && {
    protozero::pbf_writer writer(encoded_);
    copy(Message::Model, file_.contents(), writer, 0);
    return std::move(encoded_);
  }

 private:
  /// `depth` counts the graphs and functions around the message.
  void copy(Message kind, std::string_view message, protozero::pbf_writer& writer, int depth) {
    if (kind == Message::Graph || kind == Message::Function) ++depth;
    if (depth > kMostNesting + 2)
      fail(ErrorCode::Unsupported, "subgraphs are nested past the limit of {}", kMostNesting);
    if (kind == Message::Initializer || kind == Message::Tensor) {
      return copy_tensor(message, kind == Message::Initializer, writer);
    }
    if (kind == Message::Input && depth > 1) return keep(message);
    if (kind == Message::Dimension) {
      const auto size = file_.size_for(parse_dimension(message));
      return size ? writer.add_int64(onnx_field::type::kDimValue, *size) : keep(message);
    }
    for (protozero::pbf_reader fields(message.data(), message.size()); fields;) {
      const char* start = fields.data().data();
      fields.next();
      const auto* edge =
          std::ranges::find_if(kEdges, [&](const Edge& e) { return e.parent == kind && e.tag == fields.tag(); });
      protozero::data_view child;
      if (edge != kEdges.end() && fields.wire_type() == protozero::pbf_wire_type::length_delimited) {
        child = fields.get_view();
      } else {
        fields.skip();
      }
      // The writer would drop an empty message, such as the shape of a scalar.
      if (child.empty()) {
        keep({start, fields.data().data()});
        continue;
      }
      protozero::pbf_writer inner(writer, edge->tag);
      copy(edge->child, {child.data(), child.size()}, inner, depth);
    }
  }

  void keep(std::string_view fields) { encoded_.append(fields); }

  void copy_tensor(std::string_view message, bool is_initializer, protozero::pbf_writer& writer) {
    const size_t least = std::max<size_t>(output_file_.least_external_bytes, 1);
    const bool may_move = is_initializer && data_ != nullptr;
    if (!may_move && file_.tensors().is_self_contained(message, is_initializer)) return keep(message);
    const auto [name, tensor] = file_.tensors().read(message, is_initializer);
    for (const int64_t size : tensor.shape()) writer.add_int64(onnx_field::tensor::kDims, size);
    writer.add_int32(onnx_field::tensor::kDataType, static_cast<int32_t>(tensor.dtype()));
    writer.add_string(onnx_field::tensor::kName, name.data(), name.size());
    if (tensor.dtype() == DType::String) {
      for (const std::string& text : tensor.elements<std::string>())
        writer.add_bytes(onnx_field::tensor::kStringData, text);
      return;
    }
    const bool is_narrow = tensor.dtype() != DType::Bool && info(tensor.dtype()).bits < 8;
    const std::string narrow = is_narrow ? packed(tensor) : "";
    const auto bytes =
        is_narrow ? narrow : std::string_view(static_cast<const char*>(tensor.data()), tensor.byte_size());
    if (may_move && bytes.size() >= least) return move_out(bytes, writer);
    if (encoded_.size() + bytes.size() > INT32_MAX)
      fail(ErrorCode::Unsupported, "it would pass protobuf's limit of 2 GiB");
    writer.add_bytes(onnx_field::tensor::kRawData, bytes.data(), bytes.size());
  }

  void move_out(std::string_view bytes, protozero::pbf_writer& writer) {
    const auto add = [&](const char* key, const std::string& value) {
      protozero::pbf_writer entry(writer, onnx_field::tensor::kExternalData);
      entry.add_string(1, key);
      entry.add_string(2, value);
    };
    add("location", output_file_.data_file);
    add("offset", std::to_string(data_->append(bytes)));
    add("length", std::to_string(bytes.size()));
    writer.add_enum(onnx_field::tensor::kDataLocation, 1);
  }

  ModelFile& file_;
  const OutputFile& output_file_;
  NewFile* data_;
  std::string encoded_;
};

size_t weight_bytes(const Model& model) {
  size_t total = 0;
  for (const Value& value : model.values) total += value.constant ? value.constant->byte_size() : 0;
  return total;
}

}  // namespace

void write_model(ModelFile& file, const Model& model, OutputFile output_file) {
  const fs::path path = output_file.path;
  if (output_file.data_file.empty() && weight_bytes(model) > kMostInlineBytes) {
    output_file.data_file = path.filename().string() + ".data";
  }
  const auto check_unused = [&](const NewFile& target) {
    if (file.tensors().external_files().has_opened(target.path())) {
      NewFile::refuse(target.path(), "it holds the weights of the original model");
    }
  };
  NewFile copy(path);
  check_unused(copy);
  std::optional<NewFile> data;
  if (const fs::path name = fs::path(output_file.data_file).lexically_normal(); !name.empty()) {
    if (name.is_absolute() || *name.begin() == ".." || name == path.filename()) {
      NewFile::refuse(name, "the file for the weights must be another one in the model's folder, by a relative name");
    }
    check_unused(data.emplace(path.parent_path() / name));
  }
  try {
    copy.append(ModelWriter(file, output_file, data ? &*data : nullptr).encode());
  } catch (const protozero::exception& fault) {
    fail(ErrorCode::InvalidGraph, "cannot write '{}': {}", output_file.path, describe_encoding_fault(fault));
  }
  if (data) data->publish();
  copy.publish();
}

}  // namespace symfuse::graph
