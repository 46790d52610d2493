#pragma once

#include <vector>

#include "base/dumper.h"
#include "fusion/fusion.h"
#include "loop/graph.h"
#include "primitives/graph.h"
#include "runtime/module.h"
#include "runtime/profile.h"

namespace symfuse::compiler {

/// A module that still lacks its guards and the code of its kernels.
struct Draft {
  runtime::Module module;
  std::vector<loop::Graph> kernels;                // the distinct hint graphs, as in `Module::kernels`
  std::vector<runtime::StepInfo> infos;            // by step
  std::vector<prim::Id> primitives;                // by value: how dumps number it
  std::vector<std::pair<int, prim::Graph>> cells;  // still to be compiled, each with the step that loops over it
};

/// Lists the steps that fusion made of the primitives, with equal kernels shared, and plans their memory. This part of
/// the pipeline knows no device. It dumps the steps, and each kernel as a script that rebuilds it.
Draft draft_module(const prim::Graph& graph, std::vector<fusion::KernelOrCall> fused, const Dumper& dumper,
                   const sym::SymbolNames& names);

/// Such as "%3, %7".
std::string values_text(const Draft& draft, const std::vector<runtime::ValueId>& values);

}  // namespace symfuse::compiler
