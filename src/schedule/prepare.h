#pragma once

#include "loop/graph.h"

namespace symfuse::schedule {

/// Renumbers the axes densely, and then copies a non-empty `graph.sched.axis` to every node that has loops.
void push_down_sched(loop::Graph& graph);

/// Turns each Concat into stores at offsets: into the arrays that it is stored in, or else into a workspace.
loop::Graph lower_concats(const loop::Graph& graph);

/// Does arithmetic on narrow types, as graphs built by hand may have, in their compute type, and rounds the result.
loop::Graph widen_narrow_arithmetic(loop::Graph graph);

/// Writes each reduction with two outputs as two plain ones.
loop::Graph expand_paired_reductions(const loop::Graph& graph);

/// All of the above, and then the loops in their simplest form. This is what every back end schedules.
loop::Graph prepare(loop::Graph graph);

}  // namespace symfuse::schedule
