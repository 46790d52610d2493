#pragma once

#include "loop/graph.h"

namespace symfuse::schedule {

/// Microkernels copy one operand into panels and the sums out of scratch. Where a product of two activations has hardly
/// any rows, columns or depth, that is most of the work, and plain sums that read the operands in place are quicker.
struct ThinForms {
  bool scaled_rows = false;  // vectors lie along the columns
  bool dots = false;         // or along the depth
  bool across_rows = false;  // or along the rows, which are transposed on their way in and out
};

/// The forms that can win at some sizes, if the graph is little more than one such product.
ThinForms find_thin_forms(const loop::Graph& graph);

}  // namespace symfuse::schedule
