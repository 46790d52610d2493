#pragma once

#include <string>
#include <variant>
#include <vector>

#include "loop/graph.h"
#include "primitives/graph.h"
#include "runtime/library.h"
#include "runtime/profile.h"

namespace symfuse::runtime {

/// Values go by their ids in the graph of primitives.
struct KernelStep {
  int kernel = 0;                // a position in `Program::kernels`
  std::vector<sym::Expr> sizes;  // by size variable
  std::vector<prim::Id> inputs;
  std::vector<prim::Id> outputs;
  std::vector<int> check_origins;  // by Index label
};

struct CallStep {
  prim::Id call = 0;
  LibraryStep function;
  std::vector<prim::Id> results;  // by position; negative for one that nothing reads
};

using Step = std::variant<KernelStep, CallStep>;

/// What an executable does, whatever the device.
struct Program {
  prim::Graph graph;
  std::vector<loop::Graph> kernels;        // distinct hint graphs
  std::vector<KernelStep> constant_steps;  // run once, in this order
  std::vector<Step> steps;
  std::vector<StepInfo> infos;  // by step
};

/// The values whose memory a step reads.
std::vector<prim::Id> values_read(const Program& program, const Step& step);

}  // namespace symfuse::runtime
