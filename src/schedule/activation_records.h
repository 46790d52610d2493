#pragma once

#include <optional>
#include <vector>

#include "schedule/flat_depth.h"
#include "schedule/record_format.h"

namespace symfuse::schedule {

/// Where a product finds the records of its first operand.
struct ActivationRecords {
  loop::Edge array;
  sym::Expr row_start;
};

/// The offset of the first step, if the operand is a plain load whose steps follow each other in memory.
std::optional<sym::Expr> start_of_dense_depth(const loop::Graph& graph, loop::Edge operand, const FlatDepth& depth);

/// Writes the operand into a workspace as the format has it: rounded to int8, or only padded to whole records. `rows`
/// are the operand's axes beside the depth, outermost first.
ActivationRecords write_activation_records(loop::Edge operand, const FlatDepth& depth,
                                           const std::vector<loop::AxisId>& rows, const RecordFormat& format,
                                           int buffer, loop::Graph& target);

}  // namespace symfuse::schedule
