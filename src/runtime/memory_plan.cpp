#include "runtime/memory_plan.h"

#include <cmath>

#include "base/algorithm.h"
#include "base/memory.h"
#include "fusion/roles.h"
#include "loop/nominal.h"

namespace symfuse::runtime {

sym::Expr byte_size(const prim::Type& type) {
  return sym::product(type.shape) * static_cast<int64_t>(element_size(type.dtype));
}

std::vector<prim::Id> values_read(const Program& program, const Step& step) {
  if (const auto* kernel = std::get_if<KernelStep>(&step)) return kernel->inputs;
  return mapped(program.graph[std::get<CallStep>(step).call].inputs,
                [&](prim::Id id) { return fusion::storage_of(program.graph, id); });
}

MemoryPlan plan_memory(const Program& program) {
  const prim::Graph& graph = program.graph;
  const int step_count = count_of(program.steps);
  std::vector<int> last_read(graph.size(), -1);
  for (int step = 0; step < step_count; ++step) {
    for (const prim::Id value : values_read(program, program.steps[step])) last_read[value] = step;
  }
  for (const prim::Id output : graph.outputs) last_read[fusion::storage_of(graph, output)] = step_count;

  MemoryPlan plan{.released = std::vector<std::vector<prim::Id>>(step_count)};
  std::vector<double> slot_bytes;
  std::vector<int> free_slots;
  std::vector<std::vector<int>> freed_after(step_count);
  const auto take_slot = [&](double bytes) {
    // The closest in size; of equals, the one freed last, which is likeliest to be in cache.
    constexpr size_t kMostCompared = 64;
    const auto mismatch = [&](int slot) { return std::abs(std::log(slot_bytes[slot] / bytes)); };
    const auto compared = free_slots.rbegin() + static_cast<ptrdiff_t>(std::min(free_slots.size(), kMostCompared));
    const auto best =
        std::min_element(free_slots.rbegin(), compared, [&](int a, int b) { return mismatch(a) < mismatch(b); });
    if (free_slots.empty() || guard_pages_enabled()) {
      slot_bytes.push_back(bytes);
      plan.slots.emplace_back();
      return count_of(slot_bytes) - 1;
    }
    const int slot = *best;
    free_slots.erase(std::next(best).base());
    slot_bytes[slot] = std::max(slot_bytes[slot], bytes);
    return slot;
  };

  for (int step = 0; step < step_count; ++step) {
    const auto* kernel = std::get_if<KernelStep>(&program.steps[step]);
    for (const prim::Id value : kernel != nullptr ? kernel->outputs : std::get<CallStep>(program.steps[step]).results) {
      if (value < 0 || last_read[value] == step_count) continue;
      const int end = std::max(last_read[value], step);
      if (kernel == nullptr) {
        plan.released[end].push_back(value);
        continue;
      }
      const int slot = take_slot(loop::nominal_count({byte_size(graph[value].type)}));
      plan.slots[slot].push_back(value);
      freed_after[end].push_back(slot);
    }
    append(free_slots, freed_after[step]);
  }
  return plan;
}

}  // namespace symfuse::runtime
