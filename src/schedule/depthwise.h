#pragma once

#include <optional>
#include <vector>

#include "loop/depthwise.h"
#include "runtime/cpu/bands.h"

/// Each of these parts a kernel in two: the windows, and what follows them. A workspace joins the two.
namespace symfuse::schedule {

/// Both parts are narrowed to a band.
std::vector<loop::Graph> part_at_product(loop::Graph graph, const loop::SeparableProduct& separable,
                                         std::optional<runtime::cpu::BandModel>& bands);

/// The first part leaves a sum for each block of positions.
std::vector<loop::Graph> part_at_squeeze(loop::Graph graph, const loop::Squeeze& squeeze);

}  // namespace symfuse::schedule
