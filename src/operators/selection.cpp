// Operators that choose elements by their values. Most learn the size of their result only in the run.
#include "operators/arguments.h"
#include "operators/families.h"

namespace symfuse::ops {
namespace {

prim::Type pending(DType dtype) { return {.dtype = dtype, .form = prim::Form::Pending}; }

Value flattened(Value x) { return reshape(x, {x.element_count()}); }

/// The input and the attribute "axis"; without one, the flattened input and its only axis.
std::pair<Value, int> along_optional_axis(const Context& c) {
  const Value x = c.input(0);
  if (!c.attributes().has("axis")) return {flattened(x), 0};
  return {x, x.axis(c.int_or("axis", 0))};
}

Values non_zero(Context& c) {
  const Value x = c.input(0);
  const Value mask = x.dtype() == DType::String ? x : cast(x, DType::Bool);
  return c.builder.call("non_zero", {}, {mask}, {pending(DType::Int64)});
}

Values compress(Context& c) {
  const auto [x, axis] = along_optional_axis(c);
  const Value condition = cast(with_rank(c.input(1), 1, "the condition"), DType::Bool);
  return c.builder.call("compress", graph::Attributes().set("axis", axis), {x, condition}, {pending(x.dtype())});
}

Values unique(Context& c) {
  const auto [x, axis] = along_optional_axis(c);
  graph::Attributes attributes;
  attributes.set("axis", axis).set("sorted", c.int_or("sorted", 1));
  const prim::Type positions = pending(DType::Int64);
  return c.builder.call("unique", attributes, {x},
                        {pending(x.dtype()), positions, {DType::Int64, {x.size(axis)}}, positions});
}

Values top_k(Context& c) {
  const Value x = c.input(0);
  const int axis = x.axis(c.int_or("axis", -1));
  const Expr k = c.opset() < 10 ? Expr(c.attributes().get<int64_t>("k")) : integer(c, 1);
  c.env().require(sym::less_equal(0, k), "k cannot be negative");
  c.env().require(sym::less_equal(k, x.size(axis)), "k must not exceed the size of the axis");
  Shape shape = x.shape();
  shape[axis] = k;
  graph::Attributes attributes;
  attributes.set("axis", axis).set("largest", c.int_or("largest", 1));
  return c.builder.call("top_k", attributes, {x, c.builder.size_scalar(k)},
                        {{x.dtype(), shape}, {DType::Int64, shape}});
}

Values non_max_suppression(Context& c) {
  const Value scores = with_rank(c.input(1), 3, "the scores");
  const Value boxes = with_shape(c.input(0), {scores.size(0), scores.size(2), 4}, "the boxes");
  const auto optional = [&](int k, DType dtype) { return c.has_input(k) ? cast(c.input(k), dtype) : Value(); };
  const Values operands{cast(boxes, DType::Float32), cast(scores, DType::Float32), optional(2, DType::Int64),
                        optional(3, DType::Float32), optional(4, DType::Float32)};
  return c.builder.call("non_max_suppression", graph::Attributes().set("centered", c.int_or("center_point_box", 0)),
                        operands, {pending(DType::Int64)});
}

}  // namespace

Table selection_operators() {
  return {
      {"Compress", compress, 2, {"axis"}},
      {"NonMaxSuppression", non_max_suppression, 5, {"center_point_box"}},
      {"NonZero", non_zero, 1},
      {"TopK", top_k, 2, {"axis", before(10, "k"), since(11, "largest"), since(11, "sorted")}, {1}},
      {"Unique", unique, 1, {"axis", "sorted"}},
  };
}

}  // namespace symfuse::ops
