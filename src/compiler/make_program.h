#pragma once

#include "base/dumper.h"
#include "base/settings.h"
#include "runtime/program.h"

namespace symfuse::compiler {

/// Fuses the primitives and lists the steps, with equal kernels shared. This part of the pipeline knows no device.
runtime::Program make_program(prim::Graph graph, const FusionSettings& settings,
                              const runtime::NestedGraphs& nested_graphs);

/// Writes the steps, and each kernel as a script that rebuilds it.
void dump_program(const runtime::Program& program, const Dumper& dumper, const sym::SymbolNames& names);

}  // namespace symfuse::compiler
