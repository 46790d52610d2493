#include "graph/onnx_reader.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/algorithm.h"
#include "base/error_stage.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "base/protobuf.h"
#include "graph/limits.h"
#include "graph/onnx_messages.h"

namespace symfuse::graph {
namespace {

/// From this version on, an initializer that is also an input is a default that a feed overrides.
constexpr int64_t kFirstIrWithDefaults = 4;
/// An opset in which Identity takes every kind of value.
constexpr int kIdentityOpset = 16;

struct Scope;

/// An attribute, and the scope that it was written in, where the names in its graph are looked up.
struct Argument {
  const AttributeMessage* attribute = nullptr;
  const Scope* scope = nullptr;
};

/// The model itself, or one call of a function.
struct Call {
  const FunctionMessage* function = nullptr;
  const Call* caller = nullptr;
  std::string prefix;  // of the names of its nodes and values
  std::map<std::string_view, Argument> arguments;
};

/// The names of one graph or function body.
struct Scope {
  const Call* call = nullptr;
  const Scope* outer = nullptr;
  std::unordered_map<std::string_view, ValueId> values;

  /// kNoValue for an input that the call of a function omits.
  std::optional<ValueId> find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      const auto found = scope->values.find(name);
      if (found != scope->values.end()) return found->second;
    }
    return std::nullopt;
  }
};

/// A graph that nodes are being added to.
struct OpenGraph {
  int index = 0;
  std::vector<ValueId> captures;
};

template <typename Item>
Tensor list_tensor(DType type, const std::vector<Item>& items, bool scalar = false) {
  const std::vector<int64_t> shape(scalar ? 0 : 1, static_cast<int64_t>(items.size()));
  return Tensor::copy_of({type, shape, items.data()});
}

/// What a Constant node with this attribute gives.
std::optional<Tensor> constant_of(const Attribute& attribute) {
  using Result = std::optional<Tensor>;
  return match(
      attribute, [](const Tensor& tensor) -> Result { return tensor; },
      [](int64_t value) -> Result { return list_tensor(DType::Int64, std::vector{value}, true); },
      [](double value) -> Result { return list_tensor(DType::Float32, std::vector{static_cast<float>(value)}, true); },
      [](const std::string& value) -> Result { return list_tensor(DType::String, std::vector{value}, true); },
      [](const std::vector<int64_t>& values) -> Result { return list_tensor(DType::Int64, values); },
      [](const std::vector<double>& values) -> Result {
        return list_tensor(DType::Float32, std::vector<float>(values.begin(), values.end()));
      },
      [](const std::vector<std::string>& values) -> Result { return list_tensor(DType::String, values); },
      [](const auto&) -> Result { return std::nullopt; });
}

/// Roughly what a copy takes. Copies of a tensor share its elements.
size_t copied_bytes(const Attribute& attribute) {
  return match(
      attribute, [](const std::string& text) { return text.size(); },
      [](const Tensor& tensor) { return tensor.shape().size() * sizeof(int64_t); },
      [](const std::vector<std::string>& texts) {
        size_t bytes = 0;
        for (const std::string& text : texts) bytes += sizeof(std::string) + text.size();
        return bytes;
      },
      []<typename Number>(const std::vector<Number>& numbers) { return numbers.size() * sizeof(Number); },
      [](const auto&) { return size_t{0}; });
}

void sort_unique(std::vector<ValueId>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

/// Replaces names by ids, and calls of functions by their bodies.
class ModelBuilder {
 public:
  explicit ModelBuilder(ModelFile& file) : parser_(file.tensors()), message_(parser_.parse_model(file.contents())) {}

  Model build() && {
    const Call model_call;
    add_graph(message_.graph, Scope{.call = &model_call});
    model_.metadata = std::move(message_.metadata);
    return std::move(model_);
  }

 private:
  /// The home of a constant, which any graph may read without capturing it.
  static constexpr int kEverywhere = -1;

  /// Bounds what a small file can grow into, since functions that each call the next twice double at every level.
  void charge(size_t bytes) {
    if (open_calls_ == 0) return;
    inlined_bytes_ += static_cast<int64_t>(bytes);
    if (inlined_bytes_ > kMostInlinedBytes) {
      fail(ErrorCode::Unsupported, "inlined, its functions pass the limit of {} bytes", kMostInlinedBytes);
    }
  }

  void enter_level() {
    if (++depth_ > kMostNesting + 1) {
      fail(ErrorCode::Unsupported, "subgraphs and functions are nested past the limit of {}", kMostNesting);
    }
  }

  std::string label(const Scope& scope, std::string_view name) {
    charge(scope.call->prefix.size() + name.size());
    return scope.call->prefix + as_utf8(name);
  }

  ValueId define(Scope& scope, std::string_view name, int home, std::optional<Tensor> constant = std::nullopt) {
    charge(sizeof(Value) + (constant ? constant->shape().size() * sizeof(int64_t) : 0));
    const ValueId id = count_of(model_.values);
    model_.values.push_back({.name = label(scope, name), .constant = std::move(constant)});
    homes_.push_back(home);
    scope.values.insert_or_assign(name, id);
    return id;
  }

  void declare(ValueId id, const DeclaredType& type) {
    if (type.shape) {
      for (const Dimension& dimension : *type.shape) charge(sizeof(Dimension) + dimension.name.size());
    }
    model_.values[id].type = type;
  }

  void note_read(OpenGraph& graph, ValueId id) const {
    if (id != kNoValue && homes_[id] != kEverywhere && homes_[id] != graph.index) graph.captures.push_back(id);
  }

  ValueId find_input(const Scope& scope, std::string_view name, const NodeMessage& reader) {
    charge(sizeof(name) + name.size());
    if (name.empty()) return kNoValue;
    if (const std::optional<ValueId> id = scope.find(name)) return *id;
    fail(ErrorCode::InvalidGraph, "{} reads the undefined value '{}', which is no input, initializer or node output",
         describe(reader), name);
  }

  ValueId find_output(const Scope& scope, std::string_view name, const GraphMessage& graph) {
    charge(sizeof(name) + name.size());
    const ValueId id = scope.find(name).value_or(kNoValue);
    if (id == kNoValue) fail(ErrorCode::InvalidGraph, "the output '{}' of '{}' is undefined", name, graph.name);
    return id;
  }

  std::vector<ValueId> add_inputs(const GraphMessage& message, Scope& scope, int index) {
    for (const NamedTensor& initializer : message.initializers) {
      if (scope.values.contains(initializer.name)) {
        warn("the initializer '{}' is defined twice; the last one is used", as_utf8(initializer.name));
      }
      define(scope, initializer.name, kEverywhere, initializer.tensor);
    }
    // Old files had to list every initializer among the inputs, also in subgraphs.
    const bool has_defaults = index == 0 && (message_.ir_version >= kFirstIrWithDefaults || message_.ir_version == 0);
    std::vector<ValueId> inputs;
    for (const ValueMessage& input : message.inputs) {
      charge(sizeof(input) + input.name.size());
      const auto initializer = scope.values.find(input.name);
      if (initializer != scope.values.end() && !has_defaults) continue;
      inputs.push_back(initializer != scope.values.end() ? initializer->second : define(scope, input.name, index));
      homes_[inputs.back()] = index;
      declare(inputs.back(), input.type);
    }
    return inputs;
  }

  OpenGraph add_graph(const GraphMessage& message, Scope scope) {
    enter_level();
    charge(sizeof(Graph) + message.name.size());
    OpenGraph graph{.index = count_of(model_.graphs)};
    model_.graphs.push_back({.name = as_utf8(message.name)});
    scope.values.reserve(message.inputs.size() + message.initializers.size() + message.nodes.size());
    const ValueId first_own = count_of(model_.values);
    model_.graphs[graph.index].inputs = add_inputs(message, scope, graph.index);
    const ValueId first_computed = count_of(model_.values);
    for (const NodeMessage& node : message.nodes) add_node(node, scope, graph);

    for (const ValueMessage& value : message.value_info) {
      charge(sizeof(value) + value.name.size());
      const ValueId id = scope.find(value.name).value_or(kNoValue);
      if (id >= first_computed) declare(id, value.type);
    }
    for (const ValueMessage& output : message.outputs) {
      const ValueId id = find_output(scope, output.name, message);
      const bool is_input = id < first_computed && homes_[id] == graph.index;
      if (id >= first_own && !is_input && output.type.element != DType::Undefined) declare(id, output.type);
      note_read(graph, id);
      model_.graphs[graph.index].outputs.push_back(id);
    }
    sort_unique(graph.captures);
    --depth_;
    return graph;
  }

  /// The node's attributes, with references replaced by what the call gives, or dropped if it gives nothing.
  std::map<std::string_view, Argument> resolve_attributes(const NodeMessage& node, const Scope& scope) {
    std::map<std::string_view, Argument> resolved;
    for (const AttributeMessage& attribute : node.attributes) {
      charge(sizeof(attribute) + attribute.name.size() + attribute.reference.size());
      Argument argument{&attribute, &scope};
      if (!attribute.reference.empty()) {
        if (scope.call->function == nullptr) {
          fail(ErrorCode::InvalidGraph, "the attribute '{}' of {} is a reference, outside any function", attribute.name,
               describe(node));
        }
        const auto given = scope.call->arguments.find(attribute.reference);
        if (given == scope.call->arguments.end()) continue;
        argument = given->second;
      }
      if (!resolved.emplace(attribute.name, argument).second) {
        fail(ErrorCode::InvalidGraph, "{} has the attribute '{}' twice", describe(node), attribute.name);
      }
    }
    return resolved;
  }

  int opset_of(const NodeMessage& node, const Scope& scope) const {
    const FunctionMessage* function = scope.call->function;
    if (function != nullptr && function->opsets.contains(node.domain)) return function->opsets.at(node.domain);
    if (message_.opsets.contains(node.domain)) return message_.opsets.at(node.domain);
    // Tools that add their own operators often forget the import, and those domains have but one version.
    if (!node.domain.empty()) return 1;
    fail(ErrorCode::InvalidGraph, "the model imports no opset for {}; it may be truncated", describe(node));
  }

  void append_node(Node node, OpenGraph& graph) {
    node.id = count_of(model_.nodes);
    for (const ValueId id : node.inputs) note_read(graph, id);
    for (const ValueId id : node.captures) note_read(graph, id);
    model_.graphs[graph.index].nodes.push_back(node.id);
    model_.nodes.push_back(std::move(node));
  }

  void add_node(const NodeMessage& message, Scope& scope, OpenGraph& graph) {
    if (++node_count_ > kMostNodes) {
      fail(ErrorCode::Unsupported, "with its functions inlined, the model is over the limit of {} nodes", kMostNodes);
    }
    charge(message.domain.size() + message.op_type.size() + message.overload.size() +
           message.outputs.size() * sizeof(ValueId));
    if (const FunctionMessage* function = find_function(message)) return inline_call(message, *function, scope, graph);
    if (message.domain.empty() && message.op_type == "Constant") return add_constant(message, scope);

    const bool nameless = message.name.empty() && scope.call->function != nullptr;
    Node node{.name = label(scope, nameless ? message.op_type : message.name),
              .domain = as_utf8(message.domain),
              .op_type = as_utf8(message.op_type),
              .opset = opset_of(message, scope),
              .inputs = mapped(message.inputs, [&](auto name) { return find_input(scope, name, message); })};
    for (const auto& [name, argument] : resolve_attributes(message, scope)) {
      if (argument.attribute->graph) {
        const OpenGraph inner = add_graph(*argument.attribute->graph, Scope{argument.scope->call, argument.scope});
        charge(inner.captures.size() * sizeof(ValueId));
        append(node.captures, inner.captures);
        node.attributes.set(as_utf8(name), GraphId{inner.index});
      } else if (const std::optional<Attribute>& value = argument.attribute->value) {
        charge(copied_bytes(*value));
        node.attributes.set(as_utf8(name), *value);
      }
    }
    sort_unique(node.captures);
    node.outputs =
        mapped(message.outputs, [&](auto name) { return name.empty() ? kNoValue : define(scope, name, graph.index); });
    append_node(std::move(node), graph);
  }

  void add_constant(const NodeMessage& message, Scope& scope) {
    std::vector<Tensor> values;
    for (const auto& [name, argument] : resolve_attributes(message, scope)) {
      const std::optional<Attribute>& value = argument.attribute->value;
      if (name.starts_with("__")) continue;
      if (!name.starts_with("value") && name != "sparse_value") {
        fail(ErrorCode::Unsupported, "{}: the attribute '{}' is unknown", describe(message), name);
      }
      if (!value) continue;
      charge(copied_bytes(*value));
      if (std::optional<Tensor> tensor = constant_of(*value)) values.push_back(std::move(*tensor));
    }
    if (values.size() != 1 || message.outputs.size() != 1) {
      fail(ErrorCode::InvalidGraph, "{} needs one value attribute and one output, and has {} and {}", describe(message),
           values.size(), message.outputs.size());
    }
    define(scope, message.outputs.front(), kEverywhere, std::move(values.front()));
  }

  const FunctionMessage* find_function(const NodeMessage& node) {
    const FunctionKey key{node.domain, node.op_type, node.overload};
    const auto encoded = message_.functions.find(key);
    if (encoded == message_.functions.end()) return nullptr;
    const auto [function, is_new] = functions_.try_emplace(key);
    if (is_new) function->second = parser_.parse_function(encoded->second);
    return &function->second;
  }

  static void check_call(const NodeMessage& node, const FunctionMessage& function, const Call* caller) {
    const GraphMessage& body = function.body;
    for (; caller != nullptr; caller = caller->caller) {
      if (caller->function == &function) fail(ErrorCode::InvalidGraph, "the function '{}' calls itself", body.name);
    }
    if (node.inputs.size() > body.inputs.size() || node.outputs.size() > body.outputs.size()) {
      fail(ErrorCode::InvalidGraph, "{} has {} inputs and {} outputs, and its function only {} and {}", describe(node),
           node.inputs.size(), node.outputs.size(), body.inputs.size(), body.outputs.size());
    }
  }

  void inline_call(const NodeMessage& node, const FunctionMessage& function, Scope& scope, OpenGraph& graph) {
    check_call(node, function, scope.call);
    enter_level();
    ++open_calls_;
    const GraphMessage& body = function.body;
    Call call{&function, scope.call, label(scope, node.name.empty() ? node.op_type : node.name) + "/",
              resolve_attributes(node, scope)};
    Scope inner{.call = &call};
    for (const AttributeMessage& fallback : function.defaults) {
      charge(sizeof(fallback) + fallback.name.size());
      call.arguments.emplace(fallback.name, Argument{&fallback, &inner});
    }
    for (size_t k = 0; k < body.inputs.size(); ++k) {
      charge(body.inputs[k].name.size());
      inner.values[body.inputs[k].name] = find_input(scope, k < node.inputs.size() ? node.inputs[k] : "", node);
    }
    const ValueId first_own = count_of(model_.values);
    for (const NodeMessage& step : body.nodes) add_node(step, inner, graph);

    // A value has one name, so a result that is an argument, or is given twice, passes through an Identity.
    std::unordered_set<ValueId> renamed;
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      const std::string_view name = node.outputs[k];
      if (name.empty()) continue;
      const ValueId result = find_output(inner, body.outputs[k].name, body);
      if (result >= first_own && renamed.insert(result).second) {
        model_.values[result].name = label(scope, name);
        scope.values.insert_or_assign(name, result);
      } else {
        charge(sizeof(Node));
        append_node({.name = label(inner, "Identity"),
                     .op_type = "Identity",
                     .opset = kIdentityOpset,
                     .inputs = {result},
                     .outputs = {define(scope, name, graph.index)}},
                    graph);
      }
    }
    --open_calls_;
    --depth_;
  }

  MessageParser parser_;
  ModelMessage message_;
  std::map<FunctionKey, FunctionMessage> functions_;
  Model model_;
  std::vector<int> homes_;  // for each value, the graph that defines it
  int depth_ = 0;
  int open_calls_ = 0;
  int node_count_ = 0;
  int64_t inlined_bytes_ = 0;
};

/// Says what a file that is often taken for a model really is.
void refuse_other_formats(std::string_view bytes) {
  if (bytes.empty()) fail(ErrorCode::InvalidGraph, "it is empty, not an ONNX model");
  if (is_git_lfs_pointer(bytes)) {
    fail(ErrorCode::InvalidGraph, "it is a Git LFS pointer, not an ONNX model; run `git lfs pull` to fetch the model");
  }
  struct Signature {
    size_t offset;
    std::string_view text, format;
  };
  constexpr std::array<Signature, 6> kSignatures = {{{0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint"},
                                                     {0, "\x1f\x8b", "compressed with gzip"},
                                                     {0, "<", "a web page"},
                                                     {0, "GGUF", "a GGUF file"},
                                                     {4, "ORTM",
                                                      "in ONNX Runtime's own .ort format, which cannot be turned back. "
                                                      "Use the .onnx file that it was converted from"},
                                                     {4, "TFL3", "a TensorFlow Lite model"}}};
  // A model starts with its IR version, field 1, unless its writer is unusual.
  if (bytes.front() == '\x08') return;
  for (const Signature& signature : kSignatures) {
    if (bytes.size() > signature.offset && bytes.substr(signature.offset).starts_with(signature.text)) {
      fail(ErrorCode::InvalidGraph, "it is not an ONNX model, but seems to be {}", signature.format);
    }
  }
}

}  // namespace

std::shared_ptr<Model> read_model(ModelFile& file) {
  const auto refusal = [&](ErrorCode code, std::string_view cause) {
    const std::string name = file.source().bytes ? "the model" : format("'{}'", file.source().path);
    return Error(code, as_utf8(format("cannot load {}: {}", name, cause)));
  };
  try {
    at_stage(ErrorStage::DecodingModel, [&] { refuse_other_formats(file.contents()); });
    auto model = std::make_shared<Model>(ModelBuilder(file).build());
    file.finish(*model);
    return model;
  } catch (const protozero::exception& fault) {
    const std::string cause = format("it is not an ONNX model: {}", describe_encoding_fault(fault));
    throw StagedError(refusal(ErrorCode::InvalidGraph, cause), ErrorStage::DecodingModel);
  } catch (const StagedError& error) {
    throw StagedError(refusal(error.code(), error.what()), error.stage());
  } catch (const Error& error) {
    throw refusal(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    throw refusal(ErrorCode::OutOfMemory, "out of memory");
  }
}

std::shared_ptr<const Model> read_model_bytes(std::string_view bytes) {
  const ModelSource source{.bytes = bytes};
  ModelFile file(source, "");
  return read_model(file);
}

}  // namespace symfuse::graph
