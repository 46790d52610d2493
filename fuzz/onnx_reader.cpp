// Any bytes are either refused, or give a model that keeps the promises of graph/model.h.
#include "graph/onnx_reader.h"

#include "base/log.h"
#include "require.h"

namespace symfuse::fuzz {
namespace {

void touch_ends(const Tensor& tensor) {
  if (tensor.element_count() == 0) return;
  const volatile auto* bytes = static_cast<const volatile char*>(tensor.data());
  static_cast<void>(bytes[0] + bytes[tensor.byte_size() - 1]);
}

/// `known` starts as what the enclosing node captures.
void check_graph(const graph::Model& model, int index, std::vector<graph::ValueId> known) {
  const graph::Graph& body = model.graphs.at(index);
  std::vector<bool> defined(model.values.size());
  known.insert(known.end(), body.inputs.begin(), body.inputs.end());
  for (const graph::ValueId id : known) defined.at(id) = true;
  const auto check_read = [&](graph::ValueId id) {
    require(defined.at(id) || model.values[id].constant, "a value is defined or captured before it is read");
  };
  for (const graph::NodeId id : body.nodes) {
    const graph::Node& node = model.nodes.at(id);
    require(node.id == id, "a node knows its id");
    for (const graph::ValueId input : node.inputs) {
      if (input != graph::kNoValue) check_read(input);
    }
    for (const graph::ValueId captured : node.captures) check_read(captured);
    for (const auto& [name, attribute] : node.attributes.entries()) {
      if (const auto* inner = std::get_if<graph::GraphId>(&attribute)) check_graph(model, inner->index, node.captures);
      if (const auto* tensor = std::get_if<Tensor>(&attribute)) touch_ends(*tensor);
    }
    for (const graph::ValueId output : node.outputs) {
      if (output == graph::kNoValue) continue;
      require(!defined.at(output), "a value is defined once");
      defined[output] = true;
    }
  }
  for (const graph::ValueId output : body.outputs) check_read(output);
}

}  // namespace
}  // namespace symfuse::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace symfuse;
  set_log_severity(Severity::Error);
  std::shared_ptr<const graph::Model> model;
  if (!fuzz::accepted([&] { model = graph::read_model_bytes({data, size}); })) return 0;
  for (const graph::Value& value : model->values) {
    if (value.constant) fuzz::touch_ends(*value.constant);
  }
  fuzz::check_graph(*model, 0, {});
  return 0;
}
