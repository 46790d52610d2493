#include "schedule/microkernel.h"

#include "base/algorithm.h"

namespace symfuse::schedule {

int CpuOptions::find_microkernel(const loop::Graph& graph, const loop::Node& contraction) const {
  const auto& fields = *contraction.as<loop::Contraction>();
  const auto has_type = [&](int operand, DType type) {
    if (const auto packed = operand == 0 ? fields.a_elements : fields.b_elements) return *packed == type;
    const loop::Node& value = graph[contraction.inputs[operand]];
    const auto* compute = value.as<loop::Compute>();
    return value.dtype == type ||
           (compute != nullptr && compute->op == ScalarOp::Cast && graph.type_of(value.inputs[0]) == type);
  };
  for (int k = 0; k < count_of(microkernels); ++k) {
    const Microkernel& row = microkernels[k];
    if (row.accumulator == contraction.dtype && has_type(0, row.operands[0]) && has_type(1, row.operands[1])) return k;
  }
  return -1;
}

}  // namespace symfuse::schedule
