#include "jit/report.h"

#include <utility>

#include "base/algorithm.h"
#include "operators/fit.h"
#include "runtime/gpu/device.h"

namespace symfuse::jit {
namespace {

void add_output_shapes(Summary& summary, const ExecutionPoint& first) {
  auto variant = first.last_compiled();
  if (!variant) return;
  std::vector<int> unfinished = iota_range(0, count_of(first.part().outputs));
  summary.output_shapes.resize(unfinished.size());
  summary.output_shape_hints.resize(unfinished.size());
  for (; variant; variant = variant->next() ? variant->next()->last_compiled() : nullptr) {
    std::vector<int> later;
    for (size_t k = 0; k < unfinished.size(); ++k) {
      const auto& type = variant->lowered().outputs[k];
      if (!type) later.push_back(unfinished[k]);
      if (!type || type->form != prim::Form::Tensor) continue;
      summary.output_shapes[unfinished[k]] =
          mapped(type->shape, [&](const sym::Expr& size) { return sym::to_string(size, variant->names()); });
      summary.output_shape_hints[unfinished[k]] =
          mapped(type->shape, [&](const sym::Expr& size) { return variant->hint(size); });
    }
    unfinished = std::move(later);
  }
}

void add_symbols(Summary& summary, const Variant& variant, const graph::Model& model, const ops::Part& part) {
  using Kind = SymbolSource::Kind;
  const std::vector<int64_t> values = variant.last_symbols();
  for (size_t k = 0; k < values.size(); ++k) {
    const auto& [kind, input, index] = variant.symbols()[k].source;
    const bool is_float_element =
        kind != Kind::Dimension && is_float(variant.executable().guards().inputs[input].dtype);
    summary.symbols.push_back(format(
        "{} = {}, {} of '{}'", variant.symbols()[k].name,
        is_float_element ? format("{}", float_value(values[k])) : format("{}", values[k]),
        kind == Kind::Sum ? "the sum" : format("{} {}", kind == Kind::Dimension ? "dimension" : "element", index),
        model.values[part.inputs[input].value].name));
  }
}

int64_t feature_bytes(const Variant& variant, int thread_count) {
  try {
    return static_cast<int64_t>(variant.executable().feature_memory_bytes(variant.last_symbols(), thread_count));
  } catch (const Error& error) {
    // The last run failed for its sizes, which is no reason for the summary to.
    if (error.code() == ErrorCode::Internal) throw;
    return 0;
  }
}

std::string type_text(const prim::Type& type, const sym::SymbolNames& names) {
  if (type.form == prim::Form::Sequence) return format("sequence of {}", to_string(type.dtype));
  if (type.form != prim::Form::Tensor) return "no value";
  return format("{}{}", to_string(type.dtype), sym::to_string(type.shape, names));
}

ValueInfo describe_value(const graph::Value& value) {
  ValueInfo info{value.name, value.type.element, value.type.sequence, value.type.optional};
  info.map_key = value.type.map_key;
  if (value.type.shape) {
    info.shape = mapped(*value.type.shape, [](const graph::Dimension& d) { return DimensionInfo{d.size, d.name}; });
  }
  return info;
}

}  // namespace

std::vector<UsedVariant> variants_last_used(const Engine& engine) {
  std::vector<UsedVariant> used;
  std::vector<const ExecutionPoint*> stack{&engine.main()};
  while (!stack.empty()) {
    const ExecutionPoint* point = stack.back();
    stack.pop_back();
    const auto variant = point->last_used();
    if (!variant) continue;
    used.push_back({point, variant});
    if (variant->next()) stack.push_back(variant->next().get());
    for (size_t k = variant->nested().size(); k-- > 0;) stack.push_back(variant->nested()[k].get());
  }
  return used;
}

Summary summarize(const Engine& engine) {
  Summary summary = engine.counts();
  summary.mode = engine.lowering_options().sliced ? "sliced" : "whole";
  summary.device = runtime::gpu::name_of(engine.backend().placement());
  summary.device_id = engine.backend().location().device_id;
  const auto& needs = engine.main().needs();
  summary.host_inputs = filtered(iota_range(0, count_of(needs)), [&](int k) { return needs[k] != ops::Need::Nothing; });
  add_output_shapes(summary, engine.main());
  for (const auto& [point, variant] : variants_last_used(engine)) {
    for (const runtime::StepInfo& step : variant->executable().steps()) summary.fused_groups.push_back(step.nodes);
    add_symbols(summary, *variant, engine.model(), point->part());
    append(summary.guards, variant->describe_guards(engine.model(), point->part()));
    summary.const_memory_bytes += static_cast<int64_t>(variant->executable().const_memory_bytes());
    summary.feature_memory_bytes += feature_bytes(*variant, engine.setup().thread_count);
  }
  summary.kernels = count_of(summary.fused_groups);
  return summary;
}

std::vector<NodeInfo> describe_nodes(const Engine& engine) {
  const graph::Model& model = engine.model();
  std::vector<std::string> types(model.values.size());
  for (const auto& [point, variant] : variants_last_used(engine)) {
    for (const auto& [id, type] : variant->lowered().value_types) types[id] = type_text(type, variant->names());
  }
  const auto name = [&](graph::ValueId id) { return id == graph::kNoValue ? "" : model.values[id].name; };
  const auto type = [&](graph::ValueId id) { return id == graph::kNoValue ? "" : types[id]; };
  return mapped(model.main_graph().nodes, [&](graph::NodeId id) {
    const graph::Node& node = model.nodes[id];
    return NodeInfo{ops::label(node), node.op_type, mapped(node.inputs, name), mapped(node.outputs, name),
                    mapped(node.outputs, type)};
  });
}

GraphInfo describe_graph(const Engine& engine) {
  const graph::Model& model = engine.model();
  const graph::Metadata& metadata = model.metadata;
  GraphInfo info{.producer_name = metadata.producer_name,
                 .graph_name = model.main_graph().name,
                 .domain = metadata.domain,
                 .description = metadata.description,
                 .graph_description = metadata.graph_description,
                 .version = metadata.version,
                 .custom_metadata = metadata.properties};
  for (const graph::ValueId id : model.main_graph().inputs) {
    const graph::Value& value = model.values[id];
    (value.constant ? info.overridable_initializers : info.inputs).push_back(describe_value(value));
  }
  const ops::Part& part = engine.main().part();
  const auto types = ops::infer_output_types(model, part);
  for (size_t k = 0; k < types.size(); ++k)
    info.outputs.push_back(describe_value({model.values[part.outputs[k]].name, types[k]}));
  return info;
}

}  // namespace symfuse::jit
