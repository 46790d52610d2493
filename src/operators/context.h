#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/model.h"
#include "primitives/algebra.h"

namespace symfuse::ops {

using prim::Index;
using prim::Value;
using sym::Expr;
using sym::Shape;
using Values = std::vector<Value>;

/// Thrown by an operator that needs elements which only a run can supply. Its node then waits for the next execution
/// point, where that value is an input.
struct NeedsData {
  int input = 0;
};

/// One node, as the function that lowers it sees it.
struct Context {
  prim::Builder& builder;
  const graph::Model& model;
  const graph::Node& node;
  Values inputs;    // an omitted one is false
  Values captures;  // as in `node.captures`

  sym::ShapeEnv& env() const { return builder.env(); }
  int opset() const { return node.opset; }
  int input_count() const { return static_cast<int>(inputs.size()); }
  int output_count() const { return static_cast<int>(node.outputs.size()); }
  bool wants_output(int k) const { return k < output_count() && node.outputs[k] != graph::kNoValue; }

  bool has_input(int k) const { return k < input_count() && static_cast<bool>(inputs[k]); }
  Value optional_input(int k) const { return has_input(k) ? inputs[k] : Value(); }
  Value input(int k) const {
    if (!has_input(k)) fail(ErrorCode::InvalidGraph, "input {} is missing", k);
    return inputs[k];
  }

  /// The elements of an input as Scalars, which may be symbolic. The operator's table entry must list the input
  /// among its `value_inputs`.
  std::vector<Expr> elements(int k) const {
    auto known = builder.elements(input(k));
    if (!known) throw NeedsData{k};
    return std::move(*known);
  }

  const graph::Attributes& attributes() const { return node.attributes; }
  int64_t int_or(std::string_view name, int64_t fallback) const { return attributes().get_or(name, fallback); }
  double float_or(std::string_view name, double fallback) const { return attributes().get_or(name, fallback); }
  bool flag(std::string_view name, bool fallback = false) const { return int_or(name, fallback ? 1 : 0) != 0; }
  std::string string_or(std::string_view name, std::string fallback) const {
    return attributes().get_or(name, std::move(fallback));
  }
  std::vector<int64_t> ints_or(std::string_view name, std::vector<int64_t> fallback = {}) const {
    return attributes().get_or(name, std::move(fallback));
  }
};

}  // namespace symfuse::ops
