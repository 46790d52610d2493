#pragma once

#include <functional>
#include <optional>

#include "primitives/graph.h"

namespace symfuse::prim {

/// An input of the node being evaluated: its shape, and its elements by row-major position.
struct Operand {
  std::vector<int64_t> shape;
  DType dtype = DType::Undefined;
  std::function<Expr(int64_t)> element;
};

/// The plain meaning of each primitive, element by element, on Scalars that may be symbolic. It folds shape arithmetic
/// and small constants, and is the reference that kernels are tested against. The node's shape must be static.
/// Gives nothing where a position to read depends on a symbol.
std::optional<std::vector<Expr>> evaluate(const Node& node, const std::vector<Operand>& operands);

/// A tensor of these elements, which must be constants.
Tensor to_tensor(DType dtype, std::vector<int64_t> shape, const std::vector<Expr>& elements);

}  // namespace symfuse::prim
