#pragma once

#include <memory>
#include <vector>

#include "runtime/backend.h"
#include "runtime/executable.h"

namespace symfuse::runtime {

class SharedSteps;

/// What a module needs from outside to run.
struct Linkage {
  std::shared_ptr<const Backend> backend;
  std::shared_ptr<ConstantStore> constants;
  NestedGraphs nested_graphs;
  std::vector<StepInfo> infos;  // by step, for summaries and profiles
  std::shared_ptr<SharedSteps> shared_steps;
};

/// Runs the steps of a module in order. A run at the sizes of the one before allocates nothing on the CPU but its
/// outputs and what its library steps do.
std::shared_ptr<Executable> make_interpreter(Module module, Linkage linkage);

}  // namespace symfuse::runtime
