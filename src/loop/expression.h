#pragma once

#include <span>

#include "loop/graph.h"

/// What it takes to carry expressions out of a graph, and to bring them back in equal.
namespace symfuse::loop {

/// Refuses an expression that is too deep or too long to be worked on safely.
void check_expression_limits(const Expr& expr);
/// Refuses a function that does not exist at these types or for this many operands.
void check_function(TypedOp function, int operand_count);

/// The atom over exactly these operands, even where the simplifier could now do better. Its range is worked out afresh,
/// so the source need not be trusted.
Expr exact_atom(sym::AtomKind kind, TypedOp function, std::vector<Expr> operands);

/// The size variable or axis of the graph with this id. An unknown one is an error.
Expr size_symbol(const Graph& graph, int id);
Expr axis_symbol(const Graph& graph, AxisId id);
/// Indirect symbol `id`, standing for the value of the node `source`.
Expr indirect_symbol(const Graph& graph, int id, NodeId source);

/// The inputs that the node's Indirect symbols stand for.
std::span<const Edge> index_inputs(const Node& node);

/// Inside a node, Indirect symbols count its index inputs. In Python they carry the ids of those nodes instead, so that
/// an expression means the same everywhere. The second function appends to the node's inputs what is not there yet.
Expr with_node_ids(const Graph& graph, const Node& node, const Expr& expr);
Expr with_input_positions(const Graph& graph, Node& node, const Expr& expr);

/// How one output of a node is laid out.
struct Layout {
  std::vector<AxisId> axes;  // that it varies along, outermost first
  sym::Shape repeats;        // their sizes
  /// Of a Load or Store with an offset that is linear in the axes, those in its array; otherwise dense.
  sym::Shape strides;
};

/// The strides of the offset along the axes, unless it is not linear in them.
std::optional<sym::Shape> strides_along(const Expr& offset, std::span<const AxisId> axes);

/// Of the outputs of a node that varies along `varying`.
Layout layout_of(const Graph& graph, const Node& node, const std::vector<AxisId>& varying);

}  // namespace symfuse::loop
