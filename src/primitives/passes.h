#pragma once

#include "base/dumper.h"
#include "primitives/graph.h"

namespace symfuse::prim {

/// Gives a new graph with the nodes that the outputs need. `add` gets each of them in order, with its inputs relinked
/// to `result`, and returns the node of `result` that stands for it.
Graph rewrite(const Graph& graph, const std::function<Id(Node node, Graph& result)>& add);

/// Appends the node, so as the rule of `rewrite` it changes nothing.
Id add_node(Node node, Graph& graph);

/// Throws INVALID_GRAPH unless each node comes after its inputs, and has the shapes that its kind calls for.
void verify(const Graph& graph);

/// The arithmetic that a back end would rather multiply in than in float32.
struct ProductTypes {
  /// Where both operands are dequantized: the type of byte that its microkernel takes beside int8 weights, if it has
  /// one.
  std::optional<DType> bytes;
  bool bfloat16 = false;        // for products with weights
  bool narrow_weights = false;  // bfloat16, where that holds them exactly
  bool declared = false;        // float16 or bfloat16, where the model's operands have that type
  bool joined = false;          // one product for several that share their rows
};

/// Runs the list of passes that lies between lowering and fusion.
Graph run_passes(const Graph& graph, ProductTypes products, const Dumper& dumper, const sym::SymbolNames& names);

}  // namespace symfuse::prim
