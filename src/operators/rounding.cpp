#include "operators/rounding.h"

#include "base/algorithm.h"
#include "operators/registry.h"

namespace symfuse::ops {

Value NarrowFloats::as_read(graph::ValueId id, Value result) {
  const DType held = result.builder().nodes()[result.id()].type.dtype;
  if (result.form() != prim::Form::Tensor || !is_float(held) || held == result.dtype()) return result;
  if (must_round_.empty()) find_readers();
  return must_round_[id] ? cast(convert(result, held), result.dtype()) : result;
}

void NarrowFloats::find_readers() {
  must_round_.resize(model_.values.size());
  for (const graph::ValueId id : part_.outputs) must_round_[id] = true;
  for (const graph::Graph& graph : model_.graphs) {
    for (const graph::ValueId id : graph.outputs) must_round_[id] = true;
  }
  constexpr graph::NodeId kNoReader = -1;
  std::vector<graph::NodeId> readers(model_.values.size(), kNoReader);
  for (const graph::Node& node : model_.nodes) {
    if (has_trait(node, Trait::ReadsShape)) continue;
    const bool is_smooth = has_trait(node, Trait::Smooth);
    for (const graph::ValueId id : values_read(model_, {node.id})) {
      if (!is_smooth || (readers[id] != kNoReader && readers[id] != node.id)) must_round_[id] = true;
      readers[id] = node.id;
    }
  }
}

}  // namespace symfuse::ops
