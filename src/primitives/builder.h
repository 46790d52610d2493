#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "primitives/graph.h"
#include "primitives/node_table.h"
#include "symbolic/shape_env.h"

namespace symfuse::prim {

class Builder;

/// A value in a graph under construction. A float16 or bfloat16 result is held in float32 until it is stored or
/// explicitly cast, so `dtype` can be narrower than the type of its node.
class Value {
 public:
  Value() = default;
  Value(Builder* builder, Id id, DType dtype) : builder_(builder), id_(id), dtype_(dtype) {}

  /// False for an omitted operand.
  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  Id id() const { return id_; }
  DType dtype() const { return dtype_; }
  Form form() const;
  /// Simplified under the guards so far. Only tensors have one.
  Shape shape() const;
  int rank() const;
  /// A negative axis counts from the end; one out of range is an error.
  int axis(int64_t axis) const;
  Expr size(int64_t axis) const;
  Expr element_count() const { return sym::product(shape()); }

 private:
  Builder* builder_ = nullptr;
  Id id_ = -1;
  DType dtype_ = DType::Undefined;
};

/// From a position in the result to one in the source.
using IndexMap = std::function<Index(const Index& position)>;
/// The same with indices that were read from tensors.
using PickedIndexMap = std::function<Index(const Index& position, const Index& picked)>;

/// Where an update writes each element. `indices` and `bounds` give `picked`, as for a gather.
struct UpdateSite {
  std::vector<Value> indices;
  std::vector<Expr> bounds;
  PickedIndexMap index;
  /// If set, an element is written only where none of these is negative. Only there must the index be inside.
  PickedIndexMap conditions;
  /// See `Update::stand_in`. It has no effect unless it is an input of the graph.
  Value stand_in;
};

/// Builds primitives. Shapes are checked here: a decision becomes an expectation, a rule an assertion.
class Builder {
 public:
  static constexpr int64_t kFoldLimit = 256;
  static constexpr int kMostDimensions = 32;

  /// Results of up to `fold_limit` elements are evaluated where their inputs are known. With no limit and constants
  /// for inputs, the builder is the reference evaluator.
  explicit Builder(sym::ShapeEnv& env, int64_t fold_limit = kFoldLimit) : env_(env), nodes_(env, fold_limit) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  sym::ShapeEnv& env() const { return env_; }
  const NodeTable& nodes() const { return nodes_; }
  /// Attributes the nodes and guards that follow to this operator.
  void begin_operator(Origin origin);
  Graph finish(const std::vector<Value>& outputs);

  Value input(int index, Type type);
  Value constant(Tensor tensor);
  /// An empty optional.
  Value none();
  Value symbolic(DType dtype, const std::vector<int64_t>& shape, std::vector<Expr> elements);
  /// A one-dimensional int64 tensor.
  Value sizes(std::vector<Expr> elements);
  Value scalar(double value, DType dtype);
  /// An integer expression as a scalar of any numeric type.
  Value size_scalar(const Expr& value, DType dtype = DType::Int64);
  /// An int64 tensor that is a function of the position.
  Value iota(const Shape& shape, const std::function<Expr(const Index&)>& value);
  /// The row-major elements as Scalars, if they follow from constants and sizes.
  std::optional<std::vector<Expr>> elements(Value value);

  /// Broadcasts the operands against each other. They need one type, but for Select's condition.
  Value map(ScalarOp op, std::vector<Value> operands);
  /// Really rounds, also to a narrow float.
  Value cast(Value value, DType to);
  /// Like `cast`, but a narrow float keeps the precision of float32 until it is stored.
  Value convert(Value value, DType to);
  Value bitcast(Value value, DType to);

  Value reshape(Value value, const Shape& shape);
  /// The index map must stay inside the source.
  Value view(Value value, const Shape& shape, const IndexMap& source_index);
  /// Gives the scalar `fill` where the index map leaves the source.
  Value padded_view(Value value, const Shape& shape, const IndexMap& source_index, Value fill);
  Shape broadcast_shapes(const Shape& a, const Shape& b);
  /// Only the value may be stretched, never the shape.
  Value broadcast_to(Value value, const Shape& shape);

  /// Reads `data` at `source_index(position, picked)`, where picked[k] is the element of indices[k], broadcast to
  /// `shape`. A negative element counts from bounds[k]; one out of range fails the run.
  Value gather(Value data, const Shape& shape, const std::vector<Value>& indices, const std::vector<Expr>& bounds,
               const PickedIndexMap& source_index);
  /// `data` with the elements of `updates` written into it in row-major order, so that the last wins. With `combine`,
  /// an element becomes that function of itself and the update, rounded to its type.
  Value update(Value data, Value updates, const UpdateSite& site, std::optional<ScalarOp> combine = {});
  Value concat(const std::vector<Value>& parts, int64_t axis);
  /// With Add, Mul, Min, Max, And or Or. No axes means no reduction.
  Value reduce(ScalarOp op, Value value, const std::vector<int>& axes, bool keep_axes);
  /// Broadcasts a against b and sums their product over the last `reduced_rank` axes.
  Value contract(Value a, Value b, int reduced_rank, Contraction kind = {});

  /// A step of the runtime's library. An operand may be omitted; results are dense and of the given types.
  std::vector<Value> call(std::string name, Attributes attributes, const std::vector<Value>& operands,
                          const std::vector<Type>& results, std::shared_ptr<const Graph> cell = nullptr);

 private:
  Id add(Operation operation, Type type, std::vector<Id> inputs);
  DType held_type(Value value) const { return nodes_[value.id()].type.dtype; }
  /// The node that holds the value in its own type, and the one that holds it in its compute type.
  Id stored(Value value) { return held_as(value, value.dtype()); }
  Id widened(Value value) { return held_as(value, compute_type(value.dtype())); }
  Id held_as(Value value, DType dtype);
  Value moved(Value source, Operation operation, const Shape& shape, const std::vector<Id>& more_inputs = {});
  /// Adds the indices, broadcast to the shape, to the inputs, and returns the symbols that stand for their elements.
  Index pick(const std::vector<Value>& indices, const std::vector<Expr>& bounds, const Shape& shape,
             std::vector<Id>& inputs);
  std::optional<Value> simplified_power(Value base, Value exponent);

  sym::ShapeEnv& env_;
  NodeTable nodes_;
  int origin_ = -1;
};

}  // namespace symfuse::prim
