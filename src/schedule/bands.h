#pragma once

#include <optional>
#include <vector>

#include "loop/graph.h"
#include "runtime/cpu/bands.h"

namespace symfuse::schedule {

/// An axis that counts the rows of a product.
struct RowAxis {
  loop::AxisId axis = loop::kNoAxis;
  int64_t granule = 1;    // a band should be a multiple of this,
  int64_t positions = 1;  // and so many positions make one row
};

/// Whether the graph can be computed in bands, through workspaces that a pass adds. Its own would meet their ids, and
/// an update could not be done over again.
bool may_add_workspaces(const loop::Graph& graph);

/// Narrows the graph to one band along the first `divided` of these axes, as far as all of it runs in parallel over
/// them. Passes that follow then make workspaces of a band's size. See runtime/cpu/bands.h.
std::optional<runtime::cpu::BandModel> divide_into_bands(loop::Graph& graph, const std::vector<RowAxis>& rows,
                                                         int divided);

}  // namespace symfuse::schedule
