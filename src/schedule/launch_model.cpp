#include "schedule/launch_model.h"

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "symbolic/program.h"

namespace symfuse::schedule {
namespace {

using runtime::cpu::CaseModel;
using runtime::cpu::GroupModel;
using runtime::cpu::StageModel;

StageModel model_of(const Stage& stage, const Group& group) {
  StageModel model{.kind = stage.kind,
                   .loops = stage.loops,
                   .inner_axes = stage.inner_axes,
                   .vector_axis = stage.vector_axis,
                   .unroll = stage.unroll,
                   .reduction_block = stage.reduction_block,
                   .cycles_per_vector = stage.cycles_per_vector,
                   .cycles_per_row = stage.cycles_per_row,
                   .bytes_read = stage.bytes_read,
                   .bytes_written = stage.bytes_written,
                   .scratch_bytes = stage.scratch_bytes,
                   .reread_bytes = stage.reread_bytes};
  if (count_of(stage.stores) >= kManyStores) model.cycles_per_vector /= 2;
  const auto stored = [&](NodeId store) -> const loop::Node& { return group.impl[group.impl[store].inputs[0]]; };
  if (stage.kind == Stage::Kind::Gemm) {
    const loop::Node& product = stored(stage.stores[0]);
    model.depth_axes = product.reduced_axes();
    model.column_words = static_cast<double>(element_size(group.impl.type_of(product.inputs[1]))) / kWordBytes;
  }
  if (stage.gemm.offset_tables) {
    // Neighbouring windows share most of what they read.
    const double depth = loop::nominal_volume(group.impl, model.depth_axes);
    model.row_words = std::min(2 * loop::nominal_extent(group.impl, model.depth_axes.back()) / depth, 1.0);
  }
  if (const auto& records = stage.gemm.records) {
    model.row_words = records->row_words();
    model.column_words = static_cast<double>(records->panel_words(kWordBytes)) / kWordBytes;
  }
  for (const NodeId store : stage.stores) {
    const auto* reduce = stored(store).as<loop::Reduce>();
    if (reduce != nullptr && reduce->kind == loop::Reduction::Sum && is_float(stored(store).dtype)) {
      model.float_sums.push_back(reduce->over);
    }
  }
  for (int k = 0; k < count_of(group.grid); ++k) {
    if (stage.refresh_axes && !contains(*stage.refresh_axes, group.grid[k].axis)) model.kept_along.push_back(k);
  }
  return model;
}

Expr count_live_stores(const loop::Graph& graph) {
  Expr count;
  for (const loop::Node& node : graph.nodes) {
    const auto* store = node.as<loop::Store>();
    if (store == nullptr) continue;
    count += sym::product(
        mapped(store->axes, [&](AxisId axis) { return sym::min(loop::capacity_of(graph.axis(axis)), 1); }));
  }
  return count;
}

GroupModel model_of(const Group& group, const CpuOptions& options) {
  GroupModel model{.inputs = group.inputs,
                   .outputs = group.outputs,
                   .sizes = group.sizes,
                   .size_count = count_of(group.impl.sizes),
                   .stages = mapped(group.stages, [&](const Stage& stage) { return model_of(stage, group); }),
                   .vector_across_rows = group.style.vector_across_rows,
                   .skips_keys = group.key_range.has_value(),
                   .may_stream = group.may_stream};
  for (const Stage& stage : group.stages) {
    if (stage.kind == Stage::Kind::Gemm) model.block_rows = options.microkernels[stage.gemm.microkernel].block.rows;
  }
  sym::ProgramWriter extents(model.extents);
  const auto insides = mapped(group.grid, [](const GridAxis& axis) { return axis.inner; });
  for (const loop::Axis& axis : group.impl.axes) {
    model.axes.push_back({extents.add(loop::capacity_of(axis)), index_of(insides, axis.id)});
  }
  for (const GridAxis& axis : group.grid) {
    model.grid.push_back({axis.kind, extents.add(axis.extent), axis.tile_variable, axis.granule, axis.preferred});
  }
  model.live_stores = extents.add(count_live_stores(group.hint));
  model.scratch_bytes = sym::ProgramWriter(model.scratch).add(group.scratch_bytes);
  return model;
}

CaseModel model_of(const Case& each, const CpuOptions& options) {
  CaseModel model{.name = each.name,
                  .chunk_loop = each.chunk_loop,
                  .bands = each.bands,
                  .may_decline = each.may_decline,
                  .groups = mapped(each.groups, [&](const Group& group) { return model_of(group, options); })};
  sym::ProgramWriter chunks(model.chunks);
  for (const Chunking& chunking : each.chunkings) {
    model.chunkings.push_back({chunks.add(chunking.extent), chunks.add(chunking.step_elements),
                               chunks.add(chunking.step_terms), chunks.add(chunking.other_tasks),
                               chunking.longest_share});
  }
  model.workspace_bytes = sym::ProgramWriter(model.workspaces).add(each.workspace_bytes);
  return model;
}

std::vector<runtime::cpu::OrderedPanels> find_ordered_panels(const Schedule& schedule, const CpuOptions& options) {
  std::vector<runtime::cpu::OrderedPanels> found;
  for (const Case& each : schedule.cases) {
    for (const Group& group : each.groups) {
      for (const Stage& stage : group.stages) {
        if (stage.kind != Stage::Kind::Gemm || !options.microkernels[stage.gemm.microkernel].is_ordered) continue;
        const loop::Graph& graph = group.impl;
        const loop::Node& weights = graph[graph[graph[stage.stores[0]].inputs[0]].inputs[1]];
        add_unique(found, {group.inputs[graph[weights.inputs[0]].as<loop::Data>()->index].index,
                           stage.gemm.depth.constant_term(), stage.gemm.b_depth_stride.constant_term()});
      }
    }
  }
  return found;
}

}  // namespace

runtime::cpu::LaunchModel make_launch_model(const Schedule& schedule, const CpuOptions& options) {
  return {
      options.target,          mapped(schedule.packing, [&](const Group& group) { return model_of(group, options); }),
      schedule.constant_bytes, mapped(schedule.cases, [&](const Case& each) { return model_of(each, options); }),
      schedule.tables,         find_ordered_panels(schedule, options)};
}

}  // namespace symfuse::schedule
