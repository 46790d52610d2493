#pragma once

#include "operators/registry.h"

namespace symfuse::ops {

/// Lowers another operator, named as in its table, in the place of the node. Its value inputs must be where the node
/// has them.
inline Values lower_as(const Context& c, std::string_view name, Values inputs, graph::Attributes attributes = {},
                       int opset = 21) {
  const Operator named{name};
  const graph::Node node{.id = c.node.id,
                         .domain = std::string(named.domain()),
                         .op_type = std::string(named.op_type()),
                         .opset = opset,
                         .outputs = c.node.outputs,
                         .attributes = std::move(attributes)};
  Context inner{c.builder, c.model, node, std::move(inputs), {}};
  return lower_operator(*find_operator(node), inner);
}

}  // namespace symfuse::ops
