#pragma once

#include <vector>

#include "operators/registry.h"

/// Each file of operators ends with its table, which is declared here and listed in registry.cpp.
namespace symfuse::ops {

using Table = std::vector<Operator>;

using enum Trait;

Table accumulation_operators();
Table attention_operators();
Table block_quantized_operators();
Table contributed_operators();
Table contributed_quantized_operators();
Table control_flow_operators();
Table convolution_operators();
Table elementwise_operators();
Table expert_operators();
Table indexing_operators();
Table linear_model_operators();
Table microsoft_attention_operators();
Table normalization_operators();
Table optimizer_operators();
Table packing_operators();
Table pooling_operators();
Table preprocessing_operators();
Table product_operators();
Table quantization_operators();
Table random_operators();
Table recurrent_operators();
Table reduction_operators();
Table resize_operators();
Table retired_operators();
Table sampling_operators();
Table scatter_operators();
Table selection_operators();
Table sequence_operators();
Table shape_operators();
Table signal_operators();
Table string_operators();
Table text_generation_operators();
Table tree_operators();

}  // namespace symfuse::ops
