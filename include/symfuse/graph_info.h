#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "symfuse/dtype.h"

/// What a session tells about its graphs.
namespace symfuse {

struct DimensionInfo {
  int64_t size = -1;  ///< Negative unless the dimension is fixed.
  std::string name;   ///< May be empty.
};

/// An input or output as the model declares it.
struct ValueInfo {
  std::string name;
  DType dtype = DType::Undefined;  ///< Of the elements.
  bool sequence = false;
  bool optional = false;
  std::optional<std::vector<DimensionInfo>> shape;  ///< Nothing if even the rank is unknown.
  /// Defined for a map, or a sequence of maps, whose values are of `dtype`. See symfuse/map.h.
  DType map_key = DType::Undefined;
};

/// What a model declares.
struct GraphInfo {
  /// A run takes `inputs` and then, optionally, `overridable_initializers`, each in this order.
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> overridable_initializers;
  std::vector<ValueInfo> outputs;

  std::string producer_name;
  std::string graph_name;
  std::string domain;
  std::string description;
  std::string graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> custom_metadata;
};

/// An operator of the main graph.
struct NodeInfo {
  std::string name;  ///< As in `Summary::fused_groups`.
  std::string op_type;
  std::vector<std::string> inputs;  ///< Names of values; empty for an omitted one.
  std::vector<std::string> outputs;
  /// For each output, its element type and symbolic shape in the variants last used, such as "float32[batch, 384]".
  /// Empty where they have not computed it.
  std::vector<std::string> output_types;
};

/// What the compiler has done for a graph so far.
struct Summary {
  std::string mode;          ///< "sliced" or "whole".
  std::string device;        ///< "cpu", "cuda" or "opencl".
  int execution_points = 0;  ///< Points made so far.
  int64_t compilations = 0;  ///< Guarded variants built so far, over all points and nested graphs.
  int kernels = 0;           ///< Kernel and library steps in the variants last used.
  std::vector<std::vector<std::string>> fused_groups;  ///< For each of those steps, the ONNX nodes that it computes.
  int kernels_built = 0;                               ///< Distinct kernels that were compiled,
  int kernels_from_cache = 0;                          ///< and that were read from disk.
  /// For each output, its sizes as expressions and their hint values, in the variants last compiled. Nothing for a
  /// value that is no tensor, or whose shape only a run will tell.
  std::vector<std::optional<std::vector<std::string>>> output_shapes;
  std::vector<std::optional<std::vector<int64_t>>> output_shape_hints;
  std::vector<std::string> symbols;  ///< What the names in shapes and guards stand for, and their last values.
  std::vector<std::string> guards;   ///< Of the variants last used.
  std::vector<std::string> recompile_reasons;  ///< Oldest first; only the latest 256 are kept.
  std::vector<int> host_inputs;                ///< Indices of the value-dependent inputs.
  int64_t host_to_device_bytes = 0;            ///< Bytes of inputs that the last run copied to the device.
  int64_t host_step_bytes = 0;                 ///< Bytes that it copied, either way, for work that the host did.
  int64_t const_memory_bytes = 0;              ///< What the variants last used need for their constants,
  int64_t feature_memory_bytes = 0;            ///< and for their intermediates at the sizes last seen.
  /// Bytes of outputs that the last run made elsewhere, and then copied into the caller's buffers.
  int64_t output_copy_bytes = 0;
  int device_id = 0;  ///< Which device of its kind.
};

/// One kernel or library step of a profiled run.
struct StepProfile {
  std::string name;                   ///< Such as "kernel_3" or "top_k".
  std::vector<std::string> nodes;     ///< Names of the ONNX nodes that it computes.
  std::vector<std::string> refusals;  ///< Why neighbours were not fused with it.
  std::string schedule;               ///< The case and tiles that this run chose.
  std::chrono::steady_clock::time_point begin;
  std::chrono::steady_clock::time_point end;
  /// Make, on demand, a script that rebuilds the kernel's hint graph and its generated code. Null for library steps.
  std::function<std::string()> script;
  std::function<std::string()> code;
  /// For each matrix product and convolution, the type that it multiplies in, and why that is no integer.
  std::vector<std::string> products;
};

}  // namespace symfuse
