#include "schedule/tile_prefetches.h"

#include <algorithm>

#include "loop/nominal.h"
#include "loop/queries.h"
#include "runtime/kernel_abi.h"
#include "schedule/strides.h"

namespace symfuse::schedule {

void prefetch_around_product(Group& group) {
  constexpr double kMostWeights = 1 << 16;
  constexpr int64_t kFewestTiles = 8;  // with fewer, the first pass over the weights matters more
  const loop::Graph& graph = group.impl;
  const auto multiplies = [](const Stage& stage) { return stage.kind == Stage::Kind::Gemm; };
  if (std::ranges::count_if(group.stages, multiplies) != 1) return;
  Stage& gemm = *std::ranges::find_if(group.stages, multiplies);
  const loop::Node& product = graph[graph[gemm.stores.front()].inputs[0]];
  const auto* weights = graph[graph[product.inputs[1]].inputs[0]].as<loop::Data>();
  const auto rows = without(gemm.inner_axes, joined(product.reduced_axes(), {gemm.vector_axis}));
  if (weights == nullptr || !weights->constant || rows.empty() || !gemm.loops.empty() || gemm.gemm.records ||
      loop::nominal_volume(graph, without(gemm.inner_axes, rows)) > kMostWeights ||
      any_of(group.grid, [](const GridAxis& outer) { return outer.kind == GridAxis::Kind::Plain; })) {
    return;
  }

  // The first tile of columns fetches whole rows.
  Expr tiles = 1;
  Expr is_first = 1;
  for (const GridAxis& outer : group.grid) {
    const loop::Axis& axis = graph.axis(outer.axis);
    outer.kind == GridAxis::Kind::Row ? tiles *= sym::min(axis.size, kFewestTiles)
                                      : is_first *= 1 - sym::min(axis.index(), 1);
  }
  const Expr fetched_rows = gemm.gemm.rows * is_first * sym::min(sym::floor_div(tiles, kFewestTiles), 1);
  const auto varying = loop::varying_axes(graph);
  const auto grid_axes = mapped(group.grid, [](const GridAxis& outer) { return outer.axis; });
  const auto consumers = loop::consumers_of(graph);
  // Stages have their nodes in order, so the stores come first here.
  for (NodeId id = graph.size(); id-- > 0 && gemm.prefetches.size() < runtime::GemmTile::kMostUpcoming;) {
    const auto* load = graph[id].as<loop::Load>();
    if ((load == nullptr && !loop::is_plain_store(graph[id])) || (load != nullptr && graph[id].inputs.size() > 1))
      continue;
    const loop::Node& array = load != nullptr ? graph[graph[id].inputs[0]] : graph[consumers[id].front()];
    Expr offset = load != nullptr ? load->offset : graph[id].as<loop::Store>()->offset;
    const int64_t pitch = stride_along(offset, rows.back()).value_or(0).constant().value_or(0);
    const auto across = without(varying[id], joined(rows, grid_axes));
    if (array.is<loop::Workspace>() || across.size() != 1 || !contains(gemm.inner_axes, across[0]) ||
        stride_along(offset, across[0]) != Expr(1) || whole_size(graph, across[0]) != pitch) {
      continue;
    }
    if (id < gemm.stores.front()) offset += gemm.gemm.rows * pitch;
    gemm.prefetches.push_back({array, offset, fetched_rows * pitch * static_cast<int64_t>(element_size(array.dtype))});
  }
}

}  // namespace symfuse::schedule
