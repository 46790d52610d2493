#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "symfuse/tensor.h"

namespace symfuse::graph {

using symfuse::Attribute;
using symfuse::Attributes;
using symfuse::GraphId;
using symfuse::TypeAttribute;

/// Values and nodes are numbered across all graphs of a model, so that a branch can be spliced into its parent, and a
/// graph cut in two, without renaming anything.
using ValueId = int;
using NodeId = int;

/// Stands for an omitted optional input or output.
constexpr ValueId kNoValue = -1;

struct Dimension {
  int64_t size = -1;  // negative unless fixed
  std::string name;
  std::string denotation;  // such as "DATA_BATCH"
};

/// What the file says of a value. Only that of a model's inputs is binding.
struct DeclaredType {
  DType element = DType::Undefined;
  bool sequence = false;
  bool optional = false;
  std::optional<std::vector<Dimension>> shape;
  /// Defined for a map, or a sequence of maps, whose values are of the type `element`.
  DType map_key = DType::Undefined;

  bool is_map() const { return map_key != DType::Undefined; }
  /// Whether a run has it as a Sequence, as it has maps too.
  bool is_list() const { return sequence || is_map(); }
};

struct Value {
  std::string name;
  DeclaredType type;
  /// An initializer. For an input of the main graph it is only the default.
  std::optional<Tensor> constant;
};

struct Node {
  NodeId id = 0;
  std::string name;    // a label: may repeat or be empty
  std::string domain;  // empty for the default domain
  std::string op_type;
  int opset = 0;  // the version of its domain that applies
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// Values of enclosing graphs that its subgraphs read, at any depth, initializers aside.
  std::vector<ValueId> captures;
  /// Nodes that must run first although no data flows from them.
  std::vector<NodeId> control_inputs;
  Attributes attributes;
};

struct Graph {
  std::string name;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<NodeId> nodes;  // producers before consumers
};

struct Metadata {
  std::string producer_name;
  std::string domain;
  std::string description;
  std::string graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

/// An ONNX model with its local functions inlined. Tensors point into the model's file and keep it mapped.
struct Model {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Graph> graphs;  // the main graph is first
  Metadata metadata;
  std::optional<uint64_t> random_seed;  // for the nodes that have none of their own

  const Graph& main_graph() const { return graphs.front(); }
};

/// Such as "node 'encoder/Add_1' (Add)"; a node without a name goes by its id.
inline std::string describe(const Node& node) {
  return node.name.empty() ? format("node #{} ({})", node.id, node.op_type)
                           : format("node '{}' ({})", node.name, node.op_type);
}

}  // namespace symfuse::graph
