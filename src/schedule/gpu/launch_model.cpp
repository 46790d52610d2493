#include "base/algorithm.h"
#include "loop/queries.h"
#include "schedule/gpu/schedule.h"
#include "symbolic/program.h"

namespace symfuse::schedule::gpu {
namespace {

using runtime::gpu::CaseModel;
using runtime::gpu::GemmModel;

GemmModel model_of(const GemmPattern& pattern, sym::ProgramWriter& sizes) {
  GemmModel model;
  for (size_t k = 0; k < pattern.accesses.size(); ++k) {
    const auto& [array, dtype, start] = pattern.accesses[k];
    model.accesses[k] = {array, dtype, sizes.add(start)};
  }
  for (const auto& [axis, extent, strides] : pattern.loops) {
    model.loops.push_back(
        {axis, sizes.add(extent), {sizes.add(strides[0]), sizes.add(strides[1]), sizes.add(strides[2])}});
  }
  model.is_convolution = pattern.is_convolution;
  for (const auto& [start, factors] : pattern.conditions)
    model.conditions.push_back({sizes.add(start), sizes.add(factors)});
  return model;
}

CaseModel case_model(const Case& each) {
  CaseModel model{.groups = mapped(each.groups, make_group_model)};
  sym::ProgramWriter chunks(model.chunks);
  for (const Chunking& chunking : each.chunkings) {
    model.chunkings.push_back({chunks.add(chunking.extent), chunks.add(chunking.step_elements)});
  }
  model.workspace_bytes = sym::ProgramWriter(model.workspaces).add(each.workspace_bytes);
  return model;
}

}  // namespace

runtime::gpu::GroupModel make_group_model(const Group& group) {
  runtime::gpu::GroupModel model{.inputs = group.inputs,
                                 .outputs = group.outputs,
                                 .sizes = group.sizes,
                                 .variants = group.variants,
                                 .inner_is_dense = group.inner_is_dense,
                                 .is_ordered = group.is_ordered,
                                 .most_lanes = group.most_lanes,
                                 .has_vectors = group.along != loop::kNoAxis,
                                 .has_tiles = !group.staged.empty(),
                                 .column_tile = group.column_tile};
  sym::ProgramWriter extents(model.extents);
  const auto lengths = [&](const std::vector<AxisId>& axes) {
    return mapped(axes, [&](AxisId axis) { return extents.add(loop::capacity_of(group.hint.axis(axis))); });
  };
  model.outer = lengths(group.outer);
  model.inner = mapped(group.inner, lengths);
  model.multiples = extents.add(group.multiples);
  model.batch = lengths(group.batch);
  model.rows = lengths(group.rows);
  model.columns = lengths(group.columns);
  if (group.ranking) model.kept_ranks = extents.add(group.ranking->kept);
  if (group.gemm) model.gemm = model_of(*group.gemm, extents);
  return model;
}

runtime::gpu::LaunchModel make_launch_model(const Schedule& schedule) { return {mapped(schedule.cases, case_model)}; }

}  // namespace symfuse::schedule::gpu
