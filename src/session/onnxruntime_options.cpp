#include "session/onnxruntime_options.h"

#include <algorithm>
#include <array>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/error_stage.h"
#include "base/option_text.h"
#include "base/text.h"

namespace symfuse {
namespace {

using namespace std::string_view_literals;

/// The beginnings of keys that tune ONNX Runtime's own machinery, or that allow or forbid it to lower precision.
constexpr std::array kWithoutMeaning = {
    "ep."sv,
    "memory."sv,
    "mlas."sv,
    "optimization."sv,
    "session.allow_released_opsets_only"sv,
    "session.disable_aot_function_inlining"sv,
    "session.disable_double_qdq_remover"sv,
    "session.disable_model_compile"sv,
    "session.disable_prepacking"sv,
    "session.disable_qdq_constant_folding"sv,
    "session.disable_quant_qdq"sv,
    "session.dynamic_block_base"sv,
    "session.enable_cpu_mem_arena"sv,
    "session.enable_dq_matmulnbits_fusion"sv,
    "session.enable_mem_pattern"sv,
    "session.enable_quant_qdq_cleanup"sv,
    "session.enable_saved_runtime_optimizations"sv,
    "session.execution_mode"sv,
    "session.external_data_loader."sv,
    "session.fail_on_suboptimal_compiled_model"sv,
    "session.force_spinning_stop"sv,
    "session.function_expansion_"sv,
    "session.graph_optimization"sv,
    "session.inter_op"sv,
    "session.intra_op."sv,
    "session.kernel_dispatch_policy"sv,
    "session.log_"sv,
    "session.max_shape_override"sv,
    "session.prepack."sv,
    "session.qdq"sv,
    "session.record_ep_graph_assignment_info"sv,
    "session.save_external_prepacked_constant_initializers"sv,
    "session.strict_"sv,
    "session.use_"sv,
    "session.x64quantprecision"sv,
};

/// An entry that writes a file or changes results, unless it is empty or has its default.
struct Refusal {
  std::string_view key;
  std::string_view harmless;
  std::string_view reason;
};

constexpr std::string_view kNoOrtFormat = "symfuse neither reads nor writes the ORT format";
constexpr std::string_view kNoCompiledModels = "symfuse keeps compiled code in its disk cache; see `symfuse compile`";
constexpr std::array<Refusal, 9> kRefusals = {{
    {"ep.context_enable", "0", kNoCompiledModels},
    {"session.collect_node_memory_stats_to_file", "", "summary() gives the memory that a model needs"},
    {"session.compile_only", "0", kNoCompiledModels},
    {"session.debug_layout_transformation", "0", "the option 'dump_dir' writes symfuse's stages"},
    {"session.enable_profiling", "0", "set SessionOptions.enable_profiling"},
    {"session.gqa_value_layout", "bnsh", "caches have the layout that the operator defines, BNSH"},
    {"session.load_model_format", "onnx", kNoOrtFormat},
    {"session.save_model_format", "onnx", kNoOrtFormat},
    {"session.strict_shape_type_inference", "0", "declared shapes are never relied on; onnx.checker can check them"},
}};

/// Removes the entry, and calls `use(value)` unless that is empty.
template <typename Use>
void take(Options& options, std::string_view key, const Use& use) {
  const auto entry = options.extract(std::string(key));
  if (entry.empty() || entry.mapped().empty()) return;
  with_context([&] { return format("the option '{}'", key); }, [&] { use(entry.mapped()); });
}

}  // namespace

OpeningSettings take_onnxruntime_options(Options& options, std::string_view device) {
  for (const Refusal& refusal : kRefusals) {
    take(options, refusal.key, [&](const std::string& value) {
      if (word_of(value) != refusal.harmless)
        fail(ErrorCode::Unsupported, "'{}' is not supported: {}", value, refusal.reason);
    });
  }
  OpeningSettings settings;
  at_stage(ErrorStage::CheckingModel, [&] {
    take(options, "session.disable_cpu_ep_fallback", [&](const std::string& value) {
      if (parse_switch(value) && device == "cpu")
        fail(ErrorCode::InvalidArgument, "it is set, but the model would run on the CPU");
    });
  });
  take(options, "session.intra_op_num_threads",
       [&](const std::string& value) { options.emplace("intra_op_num_threads", value); });
  take(options, "session.model_external_initializers_file_folder_path",
       [&](const std::string& value) { settings.data_folder = value; });
  take(options, "session.optimized_model_filepath", [&](const std::string& value) {
    if (word_of(value).ends_with(".ort")) fail(ErrorCode::Unsupported, "cannot write '{}': {}", value, kNoOrtFormat);
    settings.copy.path = value;
  });
  take(options, "session.optimized_model_external_initializers_file_name",
       [&](const std::string& value) { settings.copy.data_file = value; });
  take(options, "session.optimized_model_external_initializers_min_size_in_bytes", [&](const std::string& value) {
    settings.copy.least_external_bytes = std::max<int64_t>(parse_integer(value), 0);
  });
  std::erase_if(options, [](const auto& entry) {
    return any_of(kWithoutMeaning, [&](std::string_view start) { return entry.first.starts_with(start); });
  });
  return settings;
}

}  // namespace symfuse
