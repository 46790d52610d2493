#pragma once

#include <memory>

#include "primitives/graph.h"
#include "runtime/executable.h"

namespace symfuse::jit {

/// Runs a graph without symbols on the primitives' evaluator, as the reference that kernels are tested against.
std::shared_ptr<runtime::Executable> make_reference_executable(prim::Graph graph, runtime::Guards guards,
                                                               const runtime::NestedGraphs& nested_graphs);

}  // namespace symfuse::jit
