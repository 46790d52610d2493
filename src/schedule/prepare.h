#pragma once

#include "base/passes.h"
#include "loop/graph.h"

namespace symfuse::schedule {

/// Renumbers the axes densely, and then copies a non-empty `graph.sched.axis` to every node that has loops.
loop::Graph push_down_sched(loop::Graph graph);

/// Turns each Concat into stores at offsets: into the arrays that it is stored in, or else into a workspace.
loop::Graph lower_concats(const loop::Graph& graph);

/// Does arithmetic on narrow types, as graphs built by hand may have, in their compute type, and rounds the result.
loop::Graph widen_narrow_arithmetic(const loop::Graph& graph);

/// Writes each reduction with two outputs as two plain ones.
loop::Graph expand_paired_reductions(const loop::Graph& graph);

/// The passes that every back end starts with.
const Passes<loop::Graph>& common_passes();

/// It dumps each graph as a Python script.
PassRunner<loop::Graph> make_pass_runner(const Dumper& dumper);

}  // namespace symfuse::schedule
