#include "schedule/packed_arrays.h"

#include "base/algorithm.h"
#include "loop/queries.h"
#include "loop/rewrite.h"

namespace symfuse::schedule {

using loop::Edge;
using loop::Graph;

Edge PackedArrays::add(Graph& graph, const std::vector<Edge>& stores, const sym::Expr& element_count) {
  const DType dtype = graph.type_of(stores.front());
  Graph recipe = loop::empty_like(graph);
  recipe.add(loop::Workspace{0, element_count}, dtype,
             mapped(stores, [&](Edge store) { return loop::instantiate(graph, store, {}, recipe); }));
  loop::drop_unused_variables(recipe);

  const int known = count_of(recipes_);
  const int position = add_unique(recipes_, recipe);
  const loop::Workspace array{-1 - position, element_count, loop::Scope::Constant};
  if (position == known) graph.add(array, dtype, stores);
  return graph.add(array, dtype);
}

}  // namespace symfuse::schedule
