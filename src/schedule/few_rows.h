#pragma once

#include "loop/graph.h"

namespace symfuse::schedule {

/// Whether the graph, with its weights packed, has only products that expand quantized weights and may have few rows.
bool suits_few_rows(const loop::Graph& graph);

/// The form of a product for few rows (GEMV). A microkernel needs its weights expanded in scratch, which pays only if
/// many rows read them there. As plain sums over the same packed panels, the products expand them in registers.
loop::Graph sum_over_panels(const loop::Graph& graph);

}  // namespace symfuse::schedule
