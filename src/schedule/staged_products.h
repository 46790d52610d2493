#pragma once

#include <optional>

#include "runtime/cpu/bands.h"
#include "schedule/microkernel.h"

/// Convolutions whose operand or result is better off in a workspace.
namespace symfuse::schedule {

/// Whether the product's weights have several axes of columns, such as the phases and the filters of a transposed
/// convolution, that fill vectors far better together than the innermost does alone.
bool gains_from_joined_columns(const loop::Graph& graph, const loop::Node& product, const Target& target);

/// Narrows the graph to a band, if `stage_products` will give it workspaces.
std::optional<runtime::cpu::BandModel> divide_staged_products(loop::Graph& graph, const CpuOptions& options);

/// Lets the microkernels read overlapping windows that are padded or computed from one copy of their image, and joins
/// columns where that gains.
loop::Graph stage_products(const loop::Graph& graph, const CpuOptions& options);

}  // namespace symfuse::schedule
