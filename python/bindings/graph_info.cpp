#include "graph_info.h"

#include <functional>

namespace symfuse::python {
namespace {

nb::list to_strs(const std::vector<std::string>& texts) { return to_list(texts, to_str); }

template <typename Items, typename Convert>
nb::object to_list_or_none(const std::optional<Items>& items, Convert convert) {
  if (!items) return nb::none();
  return to_list(*items, convert);
}

nb::object to_dimension(const DimensionInfo& dimension) {
  if (dimension.size >= 0) return nb::int_(dimension.size);
  if (dimension.name.empty()) return nb::none();
  return to_str(dimension.name);
}

nb::dict describe_value(const ValueInfo& value) {
  nb::dict dict;
  dict["name"] = to_str(value.name);
  dict["dtype"] = to_str(to_string(value.dtype));
  dict["sequence"] = value.sequence;
  dict["map_key"] = value.map_key == DType::Undefined ? nb::none() : nb::object(to_str(to_string(value.map_key)));
  dict["optional"] = value.optional;
  dict["shape"] = to_list_or_none(value.shape, to_dimension);
  return dict;
}

int64_t to_nanoseconds(std::chrono::steady_clock::time_point time) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(time.time_since_epoch()).count();
}

nb::str make_text(const std::function<std::string()>& make) { return to_str(make ? without_gil(make) : ""); }

}  // namespace

nb::dict to_dict(const GraphInfo& info) {
  nb::dict metadata;
  for (const auto& [key, value] : info.custom_metadata) metadata[to_str(key)] = to_str(value);
  nb::dict dict;
  dict["inputs"] = to_list(info.inputs, describe_value);
  dict["overridable_initializers"] = to_list(info.overridable_initializers, describe_value);
  dict["outputs"] = to_list(info.outputs, describe_value);
  dict["producer_name"] = to_str(info.producer_name);
  dict["graph_name"] = to_str(info.graph_name);
  dict["domain"] = to_str(info.domain);
  dict["description"] = to_str(info.description);
  dict["graph_description"] = to_str(info.graph_description);
  dict["version"] = info.version;
  dict["custom_metadata_map"] = metadata;
  return dict;
}

nb::dict to_dict(const NodeInfo& node) {
  nb::dict dict;
  dict["name"] = to_str(node.name);
  dict["op_type"] = to_str(node.op_type);
  dict["inputs"] = to_strs(node.inputs);
  dict["outputs"] = to_strs(node.outputs);
  dict["output_types"] = to_strs(node.output_types);
  return dict;
}

nb::dict to_dict(const Summary& summary) {
  nb::dict dict;
  dict["mode"] = to_str(summary.mode);
  dict["device"] = to_str(summary.device);
  dict["device_id"] = summary.device_id;
  dict["execution_points"] = summary.execution_points;
  dict["compilations"] = summary.compilations;
  dict["kernels"] = summary.kernels;
  dict["fused_groups"] = to_list(summary.fused_groups, to_strs);
  dict["kernels_built"] = summary.kernels_built;
  dict["kernels_from_cache"] = summary.kernels_from_cache;
  dict["output_shapes"] =
      to_list(summary.output_shapes, [](const auto& shape) { return to_list_or_none(shape, to_str); });
  dict["output_shape_hints"] =
      to_list(summary.output_shape_hints, [](const auto& shape) { return to_list_or_none(shape, std::identity()); });
  dict["symbols"] = to_strs(summary.symbols);
  dict["guards"] = to_strs(summary.guards);
  dict["recompile_reasons"] = to_strs(summary.recompile_reasons);
  dict["host_inputs"] = to_list(summary.host_inputs, std::identity());
  dict["host_to_device_bytes"] = summary.host_to_device_bytes;
  dict["host_step_bytes"] = summary.host_step_bytes;
  dict["output_copy_bytes"] = summary.output_copy_bytes;
  dict["const_memory_bytes"] = summary.const_memory_bytes;
  dict["feature_memory_bytes"] = summary.feature_memory_bytes;
  return dict;
}

void bind_graph_info(nb::module_& module) {
  nb::class_<StepProfile>(module, "Step", "One kernel or library step of a profiled run.")
      .def_prop_ro("name", [](const StepProfile& step) { return to_str(step.name); })
      .def_prop_ro("nodes", [](const StepProfile& step) { return to_strs(step.nodes); })
      .def_prop_ro("products", [](const StepProfile& step) { return to_strs(step.products); })
      .def_prop_ro("refusals", [](const StepProfile& step) { return to_strs(step.refusals); })
      .def_prop_ro("schedule", [](const StepProfile& step) { return to_str(step.schedule); })
      .def_prop_ro("begin_ns", [](const StepProfile& step) { return to_nanoseconds(step.begin); })
      .def_prop_ro("end_ns", [](const StepProfile& step) { return to_nanoseconds(step.end); })
      .def("script", [](const StepProfile& step) { return make_text(step.script); })
      .def("code", [](const StepProfile& step) { return make_text(step.code); });
}

}  // namespace symfuse::python
