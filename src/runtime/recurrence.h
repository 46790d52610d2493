#pragma once

#include <memory>
#include <vector>

#include "runtime/executable.h"

namespace symfuse::runtime {

/// The step that takes rows through time on the host, with a cell for each direction.
///
/// Its operands are the cells' symbols, of which the first is the count of rows; the rows' lengths, if they differ; the
/// first states [direction, row, ...]; sequences [step, row, ...] and invariants; and for each output of a cell the
/// shape [step, direction, row, ...]. A cell's input k is its part of operand k, and its first outputs are the next
/// states. The results are the last states, and then each output for all steps, or for none unless it is "kept".
LibraryStep make_recurrence(const Attributes& attributes, std::vector<std::shared_ptr<Executable>> cells);

}  // namespace symfuse::runtime
