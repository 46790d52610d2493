#include "graph/onnx_messages.h"

#include <algorithm>
#include <array>
#include <climits>
#include <unordered_map>
#include <unordered_set>

#include "base/algorithm.h"
#include "base/dtype.h"
#include "base/error_stage.h"
#include "base/topological_order.h"
#include "graph/limits.h"
#include "graph/onnx_fields.h"

namespace symfuse::graph {
namespace {

std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

/// The last occurrence of a string or message field.
std::optional<std::string_view> find_field(std::string_view message, uint32_t tag) {
  std::optional<std::string_view> found;
  for (FieldReader fields(message); fields.next();) {
    if (fields.tag() == tag) found = fields.bytes();
  }
  return found;
}

std::string_view field_or_empty(std::string_view message, uint32_t tag) {
  return find_field(message, tag).value_or(std::string_view());
}

int64_t integer_field(std::string_view message, uint32_t tag, int64_t fallback) {
  for (FieldReader fields(message); fields.next();) {
    if (fields.tag() == tag) fallback = fields.integer();
  }
  return fallback;
}

void add_opset(Opsets& opsets, std::string_view message) {
  namespace field = onnx_field::opset;
  const int64_t version = std::clamp<int64_t>(integer_field(message, field::kVersion, 0), 0, INT_MAX);
  opsets[canonical_domain(field_or_empty(message, field::kDomain))] = static_cast<int>(version);
}

/// Sparse tensors and deeper nestings come out with an undefined element type.
DeclaredType parse_type(std::string_view message) {
  namespace field = onnx_field::type;
  const auto unwrap = [&](uint32_t wrapper) {
    const auto inner = find_field(message, wrapper);
    if (inner) message = field_or_empty(*inner, field::kElemType);
    return inner.has_value();
  };
  DeclaredType type;
  type.optional = unwrap(field::kOptional);
  type.sequence = unwrap(field::kSequence);
  if (const auto map = find_field(message, field::kMap)) {
    type.map_key = dtype_from_onnx(integer_field(*map, field::kKeyType, 0)).value_or(DType::Undefined);
    message = field_or_empty(*map, field::kValueType);
  }
  const std::string_view tensor = field_or_empty(message, field::kTensor);
  type.element = dtype_from_onnx(integer_field(tensor, field::kElemType, 0)).value_or(DType::Undefined);
  const auto shape = find_field(tensor, field::kShape);
  if (!shape || type.is_map()) return type;
  std::vector<Dimension>& dimensions = type.shape.emplace();
  for (FieldReader fields(*shape); fields.next() && dimensions.size() <= kMostRank;) {
    if (fields.tag() == field::kDim) dimensions.push_back(parse_dimension(fields.bytes()));
  }
  return type;
}

ValueMessage parse_value(std::string_view message) {
  namespace field = onnx_field::value_info;
  ValueMessage value{field_or_empty(message, field::kName), parse_type(field_or_empty(message, field::kType))};
  if (value.type.shape && value.type.shape->size() > kMostRank) {
    fail(ErrorCode::Unsupported, "the rank of the value '{}' is over the limit of {}", value.name, kMostRank);
  }
  return value;
}

/// Reads an attribute's name and reference, and gives the field that holds its value, or 0. It takes one pass, since a
/// list may be millions of fields.
uint32_t parse_heading(std::string_view message, AttributeMessage& attribute) {
  using namespace onnx_field::attribute;
  // By AttributeProto.AttributeType.
  constexpr std::array<uint32_t, 14> kFields = {0,     kFloat,   kInt, kString, kTensor,       kGraph, kFloats,
                                                kInts, kStrings, 0,    0,       kSparseTensor, 0,      kTypeProto};
  uint32_t present = 0;
  int64_t type = 0;
  for (FieldReader fields(message); fields.next();) {
    if (fields.tag() == present) continue;
    if (fields.tag() == kName) attribute.name = fields.bytes();
    if (fields.tag() == kRefAttrName) attribute.reference = fields.bytes();
    if (fields.tag() == kType && type == 0) type = fields.integer();
    if (contains(kFields, fields.tag())) present = fields.tag();
  }
  if (type == 0) return present;  // the oldest files state no type
  return type > 0 && type < count_of(kFields) ? kFields[type] : 0;
}

template <typename Item, typename Read>
std::vector<Item> repeated_field(std::string_view message, uint32_t tag, Read read) {
  std::vector<Item> items;
  for (FieldReader fields(message); fields.next();) {
    if (fields.tag() == tag) read(fields, [&](auto item) { items.emplace_back(item); });
  }
  return items;
}

std::optional<Attribute> parse_attribute_value(std::string_view message, uint32_t tag, TensorReader& tensors) {
  namespace field = onnx_field::attribute;
  const auto floats = [](FieldReader& fields, auto add) { fields.floats(add); };
  switch (tag) {
    case field::kInt: return integer_field(message, tag, 0);
    case field::kFloat: {
      const std::vector<double> values = repeated_field<double>(message, tag, floats);
      return values.empty() ? 0.0 : values.back();
    }
    case field::kString: return std::string(field_or_empty(message, tag));
    case field::kTensor: return tensors.read(field_or_empty(message, tag)).tensor;
    case field::kSparseTensor: return tensors.read_sparse(field_or_empty(message, tag)).tensor;
    case field::kTypeProto: {
      const DeclaredType type = parse_type(field_or_empty(message, tag));
      return TypeAttribute{type.element, type.sequence};
    }
    case field::kFloats: return repeated_field<double>(message, tag, floats);
    case field::kInts:
      return repeated_field<int64_t>(message, tag, [](FieldReader& fields, auto add) { fields.integers(add); });
    case field::kStrings:
      return repeated_field<std::string>(message, tag, [](FieldReader& fields, auto add) { add(fields.bytes()); });
    default: return std::nullopt;
  }
}

constexpr int kNoProducer = -1;

/// For each value that the graph defines, the position of its node; kNoProducer for inputs and initializers.
std::unordered_map<std::string_view, int> find_producers(const GraphMessage& graph) {
  std::unordered_map<std::string_view, int> producers;
  producers.reserve(graph.inputs.size() + graph.initializers.size() + graph.nodes.size());
  for (const ValueMessage& input : graph.inputs) {
    if (!producers.emplace(input.name, kNoProducer).second) {
      fail(ErrorCode::InvalidGraph, "the input '{}' of '{}' is listed twice", input.name, graph.name);
    }
  }
  for (const NamedTensor& initializer : graph.initializers) producers.emplace(initializer.name, kNoProducer);
  for (int position = 0; position < count_of(graph.nodes); ++position) {
    for (const std::string_view output : graph.nodes[position].outputs) {
      if (output.empty() || producers.emplace(output, position).second) continue;
      fail(ErrorCode::InvalidGraph, "the value '{}' is defined twice, the second time by {}", output,
           describe(graph.nodes[position]));
    }
  }
  return producers;
}

}  // namespace

Dimension parse_dimension(std::string_view message) {
  namespace field = onnx_field::type;
  return {std::max<int64_t>(integer_field(message, field::kDimValue, -1), -1),
          as_utf8(field_or_empty(message, field::kDimParam)), as_utf8(field_or_empty(message, field::kDimDenotation))};
}

std::string describe(const NodeMessage& node) {
  if (!node.name.empty()) return format("node '{}' ({})", node.name, node.op_type);
  if (node.outputs.empty()) return format("a {} node", node.op_type);
  return format("the {} node that makes '{}'", node.op_type, node.outputs.front());
}

void sort_nodes(GraphMessage& graph) {
  const std::unordered_map<std::string_view, int> producers = find_producers(graph);
  std::unordered_set<std::string_view> seen_free;
  const auto producer_of = [&](std::string_view name) {
    if (name.empty()) return kNoProducer;
    const auto found = producers.find(name);
    if (found != producers.end()) return found->second;
    if (seen_free.insert(name).second) graph.free_names.push_back(name);
    return kNoProducer;
  };
  for (const ValueMessage& output : graph.outputs) producer_of(output.name);

  std::vector<std::vector<int>> needs(graph.nodes.size());
  for (int position = 0; position < count_of(graph.nodes); ++position) {
    needs[position] = mapped(graph.nodes[position].inputs, producer_of);
    for (const AttributeMessage& attribute : graph.nodes[position].attributes) {
      if (attribute.graph) append(needs[position], mapped(attribute.graph->free_names, producer_of));
    }
  }
  const TopologicalOrder sorted = topological_order(needs);
  if (sorted.on_cycle) {
    fail(ErrorCode::InvalidGraph, "the graph has a cycle through {}", describe(graph.nodes[*sorted.on_cycle]));
  }
  if (std::is_sorted(sorted.order.begin(), sorted.order.end())) return;
  graph.nodes = mapped(sorted.order, [&](int position) { return std::move(graph.nodes[position]); });
}

AttributeMessage MessageParser::parse_attribute(std::string_view message, const NodeMessage& node, int depth) {
  namespace field = onnx_field::attribute;
  AttributeMessage attribute;
  const uint32_t tag = parse_heading(message, attribute);
  if (!attribute.reference.empty()) return attribute;
  if (tag == field::kGraph) {
    attribute.graph = std::make_shared<GraphMessage>(parse_graph(field_or_empty(message, tag), depth + 1));
    return attribute;
  }
  try {
    attribute.value = parse_attribute_value(message, tag, tensors_);
  } catch (const Error& error) {
    fail(error.code(), "{}, attribute '{}': {}", describe(node), attribute.name, error.what());
  }
  return attribute;
}

NodeMessage MessageParser::parse_node(std::string_view message, int depth) {
  namespace field = onnx_field::node;
  if (++node_count_ > kMostNodes) fail(ErrorCode::Unsupported, "the model is over the limit of {} nodes", kMostNodes);
  NodeMessage node;
  std::vector<std::string_view> attributes;
  for (FieldReader fields(message); fields.next();) {
    switch (fields.tag()) {
      case field::kInput: node.inputs.push_back(fields.bytes()); break;
      case field::kOutput: node.outputs.push_back(fields.bytes()); break;
      case field::kName: node.name = fields.bytes(); break;
      case field::kOpType: node.op_type = fields.bytes(); break;
      case field::kAttribute: attributes.push_back(fields.bytes()); break;
      case field::kDomain: node.domain = canonical_domain(fields.bytes()); break;
      case field::kOverload: node.overload = fields.bytes(); break;
      default: break;
    }
  }
  node.attributes = mapped(attributes, [&](std::string_view encoded) { return parse_attribute(encoded, node, depth); });
  return node;
}

GraphMessage MessageParser::parse_graph(std::string_view message, int depth) {
  namespace field = onnx_field::graph;
  if (depth > kMostNesting) fail(ErrorCode::Unsupported, "subgraphs are nested past the limit of {}", kMostNesting);
  GraphMessage graph;
  for (FieldReader fields(message); fields.next();) {
    switch (fields.tag()) {
      case field::kNode: graph.nodes.push_back(parse_node(fields.bytes(), depth)); break;
      case field::kName: graph.name = fields.bytes(); break;
      case field::kDocString: graph.description = fields.bytes(); break;
      case field::kInitializer: graph.initializers.push_back(tensors_.read(fields.bytes(), true)); break;
      case field::kSparseInitializer: graph.initializers.push_back(tensors_.read_sparse(fields.bytes())); break;
      case field::kInput: graph.inputs.push_back(parse_value(fields.bytes())); break;
      case field::kOutput: graph.outputs.push_back(parse_value(fields.bytes())); break;
      case field::kValueInfo: graph.value_info.push_back(parse_value(fields.bytes())); break;
      default: break;
    }
  }
  sort_nodes(graph);
  return graph;
}

FunctionMessage MessageParser::parse_function(std::string_view message) {
  namespace field = onnx_field::function;
  FunctionMessage function;
  GraphMessage& body = function.body;
  body.name = field_or_empty(message, field::kName);
  const NodeMessage label{.name = body.name, .op_type = "function"};
  for (FieldReader fields(message); fields.next();) {
    switch (fields.tag()) {
      case field::kInput: body.inputs.push_back({fields.bytes()}); break;
      case field::kOutput: body.outputs.push_back({fields.bytes()}); break;
      case field::kNode: body.nodes.push_back(parse_node(fields.bytes(), 0)); break;
      case field::kOpsetImport: add_opset(function.opsets, fields.bytes()); break;
      case field::kAttributeProto: function.defaults.push_back(parse_attribute(fields.bytes(), label, 0)); break;
      default: break;
    }
  }
  sort_nodes(body);
  return function;
}

ModelMessage MessageParser::parse_model(std::string_view message) {
  namespace field = onnx_field::model;
  ModelMessage model;
  std::vector<std::string_view> graphs;
  for (FieldReader fields(message); fields.next();) {
    switch (fields.tag()) {
      case field::kIrVersion: model.ir_version = fields.integer(); break;
      case field::kProducerName: model.metadata.producer_name = as_utf8(fields.bytes()); break;
      case field::kDomain: model.metadata.domain = as_utf8(fields.bytes()); break;
      case field::kModelVersion: model.metadata.version = fields.integer(); break;
      case field::kDocString: model.metadata.description = as_utf8(fields.bytes()); break;
      case field::kGraph: graphs.push_back(fields.bytes()); break;
      case field::kOpsetImport: add_opset(model.opsets, fields.bytes()); break;
      case field::kMetadataProps: {
        const auto [key, value] = onnx_field::read_string_pair(fields.bytes());
        model.metadata.properties[as_utf8(key)] = as_utf8(value);
        break;
      }
      case field::kFunctions: {
        namespace inner = onnx_field::function;
        const std::string_view function = fields.bytes();
        model.functions[{canonical_domain(field_or_empty(function, inner::kDomain)),
                         field_or_empty(function, inner::kName), field_or_empty(function, inner::kOverload)}] =
            function;
        break;
      }
      default: break;
    }
  }
  if (graphs.size() != 1) {
    const std::string cause =
        format("it is not an ONNX model, or is truncated: it holds {} graphs, not 1", graphs.size());
    throw StagedError({ErrorCode::InvalidGraph, cause}, ErrorStage::DecodingModel);
  }
  model.graph = parse_graph(graphs.front(), 0);
  model.metadata.graph_description = as_utf8(model.graph.description);
  return model;
}

}  // namespace symfuse::graph
