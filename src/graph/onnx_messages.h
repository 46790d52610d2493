#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "graph/model.h"
#include "graph/tensor_reader.h"

/// ONNX's messages, decoded but still joined by names, which point into the file.
namespace symfuse::graph {

struct GraphMessage;

struct AttributeMessage {
  std::string_view name;
  /// At most one of these three is set; none for a kind of attribute that no operator takes.
  std::string_view reference;  // to an attribute of the enclosing function
  std::shared_ptr<const GraphMessage> graph;
  std::optional<Attribute> value;
};

struct NodeMessage {
  std::string_view name, op_type, domain, overload;
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeMessage> attributes;
};

struct ValueMessage {
  std::string_view name;
  DeclaredType type;
};

struct GraphMessage {
  std::string_view name, description;
  std::vector<ValueMessage> inputs, outputs, value_info;
  std::vector<NamedTensor> initializers;
  std::vector<NodeMessage> nodes;  // producers before consumers
  /// What it reads, at any depth, and does not define.
  std::vector<std::string_view> free_names;
};

/// The version of each domain.
using Opsets = std::map<std::string_view, int>;

struct FunctionMessage {
  GraphMessage body;
  std::vector<AttributeMessage> defaults;
  Opsets opsets;
};

/// Domain, name and overload.
using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

struct ModelMessage {
  int64_t ir_version = 0;
  Opsets opsets;
  GraphMessage graph;
  /// Left encoded, so that one that is never called costs nothing.
  std::map<FunctionKey, std::string_view> functions;
  Metadata metadata;
};

/// Of a TensorShapeProto.Dimension.
Dimension parse_dimension(std::string_view message);

/// Such as "node 'encoder/Add_1' (Add)"; a node without a name goes by its output.
std::string describe(const NodeMessage& node);

class MessageParser {
 public:
  explicit MessageParser(TensorReader& tensors) : tensors_(tensors) {}

  ModelMessage parse_model(std::string_view message);
  FunctionMessage parse_function(std::string_view message);

 private:
  GraphMessage parse_graph(std::string_view message, int depth);
  NodeMessage parse_node(std::string_view message, int depth);
  AttributeMessage parse_attribute(std::string_view message, const NodeMessage& node, int depth);

  TensorReader& tensors_;
  int node_count_ = 0;
};

/// Puts producers before consumers, moving no node that need not move, and fills `free_names`. Refuses a cycle and a
/// value that is defined twice.
void sort_nodes(GraphMessage& graph);

}  // namespace symfuse::graph
