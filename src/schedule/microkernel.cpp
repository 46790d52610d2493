#include "schedule/microkernel.h"

#include "base/algorithm.h"

namespace symfuse::schedule {

int CpuOptions::find_microkernel(std::array<DType, 2> operands, DType accumulator, bool ordered) const {
  for (int k = 0; k < count_of(microkernels); ++k) {
    const Microkernel& each = microkernels[k];
    if (each.operands == operands && each.accumulator == accumulator && each.is_ordered == ordered) return k;
  }
  return -1;
}

int CpuOptions::find_microkernel(const loop::Node& contraction, bool ordered) const {
  const auto& fields = *contraction.as<loop::Contraction>();
  const DType sums = contraction.dtype;
  const DType second = fields.record_steps != 0 ? kRecords : fields.b_elements.value_or(sums);
  return find_microkernel({fields.a_elements.value_or(sums), second}, sums, ordered);
}

bool CpuOptions::reads_windows_in_place(const loop::Node& contraction) const {
  const int ordered = find_microkernel(contraction, true);
  return contraction.as<loop::Contraction>()->record_steps == 0 && element_size(contraction.dtype) == kWordBytes &&
         (ordered < 0 || !microkernels[ordered].is_ordered);
}

}  // namespace symfuse::schedule
