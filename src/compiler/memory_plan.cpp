#include "compiler/memory_plan.h"

#include <cmath>
#include <set>

#include "base/algorithm.h"
#include "base/memory.h"

namespace symfuse::compiler {

using runtime::ValueId;
using Source = runtime::Value::Source;

void plan_memory(runtime::Module& module, std::span<const double> nominal_bytes) {
  const int step_count = count_of(module.steps);
  std::vector<int> last_use(module.values.size(), -1);
  for (int step = 0; step < step_count; ++step) {
    for (const ValueId value : module.steps[step].inputs) last_use[value] = step;
    for (const ValueId value : module.steps[step].outputs) {
      if (value != runtime::kNoValue) last_use[value] = step;
    }
  }
  for (const runtime::ShapedValue& output : module.outputs) last_use[output.value] = step_count;
  for (ValueId value = 0; value < count_of(module.values); ++value) {
    if (!module.values[value].is_constant() && last_use[value] >= 0 && last_use[value] < step_count) {
      module.steps[last_use[value]].released.push_back(value);
    }
  }

  // An update that takes over a value's memory makes that memory last as long as its own.
  std::vector<int> held_until = last_use;
  std::set<ValueId> taken;
  for (int step = step_count; step-- > 0;) {
    for (const ValueId id : module.steps[step].outputs) {
      if (id == runtime::kNoValue) continue;
      runtime::Value& value = module.values[id];
      if (value.initial == runtime::kNoValue || module.values[value.initial].source != Source::Kernel) continue;
      value.in_place = last_use[value.initial] == step && taken.insert(value.initial).second;
      if (value.in_place) held_until[value.initial] = held_until[id];
    }
  }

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
      module.slots.emplace_back();
      return count_of(slot_bytes) - 1;
    }
    const int slot = *best;
    free_slots.erase(std::next(best).base());
    slot_bytes[slot] = std::max(slot_bytes[slot], bytes);
    return slot;
  };

  for (int step = 0; step < step_count; ++step) {
    for (const ValueId id : module.steps[step].outputs) {
      if (module.steps[step].library() != nullptr || held_until[id] == step_count) continue;
      runtime::Value& value = module.values[id];
      value.slot = value.in_place ? module.values[value.initial].slot : take_slot(nominal_bytes[id]);
      module.slots[value.slot].push_back(id);
      if (!value.in_place) freed_after[held_until[id]].push_back(value.slot);
    }
    append(free_slots, freed_after[step]);
  }
}

}  // namespace symfuse::compiler
