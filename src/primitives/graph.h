#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/attributes.h"
#include "base/settings.h"
#include "base/signature.h"
#include "symbolic/expr.h"
#include "symfuse/tensor.h"

/// The small tensor IR that every operator is defined in. In a node's expressions, axis k is its own k-th index.
namespace symfuse::prim {

using sym::Expr;
using sym::Shape;
using Id = int;
using Index = std::vector<Expr>;

struct Input {
  int index = 0;
  bool operator==(const Input&) const = default;
};

/// Kernels read these from memory, so that a model with other weights has the same kernels.
struct Constant {
  Tensor tensor;
  bool operator==(const Constant& other) const { return tensor.data() == other.tensor.data(); }
};

/// A small tensor of Scalars that are known from the sizes alone.
struct Symbolic {
  std::vector<Expr> elements;
  bool operator==(const Symbolic&) const = default;
};

/// An int64 function of the index.
struct Iota {
  Expr value;
  bool operator==(const Iota&) const = default;
};

/// Elementwise over inputs of the node's own shape.
struct Map {
  ScalarOp op = ScalarOp::Add;
  bool operator==(const Map&) const = default;
};

/// The same elements in the same row-major order.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};

/// Reads input 0 at `index`: a transpose, slice, broadcast or window. As a pad it has conditions, and gives the scalar
/// input 1 wherever one of them is negative.
struct View {
  Index index;
  std::vector<Expr> conditions;
  bool operator==(const View&) const = default;
};

/// Reads input 0 at `index`, in which Indirect symbol k is the element of input k + 1, a tensor of the node's shape.
/// A negative element counts from bounds[k]; one still outside [0, bounds[k]) fails the run.
struct Gather {
  Index index;
  std::vector<Expr> bounds;
  bool operator==(const Gather&) const = default;
};

/// Input 0, with each element of input 1 written at `index`, unless a condition is negative. Here axes are those of
/// input 1, and Indirect symbol k is the element of input k + 2, a tensor of that shape, checked as a Gather's is.
/// Elements are written in row-major order, and replace what is there or are combined with it.
struct Update {
  Index index;
  std::vector<Expr> bounds;
  std::vector<Expr> conditions;
  std::optional<ScalarOp> combine;
  /// The index of an Input that stands in for input 0 in a run which has the result written into that Input's buffer.
  /// The two differ only in elements that no other result depends on, such as the unused rows of a KV cache.
  std::optional<int> stand_in;
  bool operator==(const Update&) const = default;
};

struct Concat {
  int axis = 0;
  /// Its parts are a product's weights, which are never stored side by side except as that packs them.
  bool of_weights = false;
  bool operator==(const Concat&) const = default;
};

/// Folds the (ascending) axes away with Add, Mul, Min, Max, And or Or.
struct Reduce {
  ScalarOp op = ScalarOp::Add;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

/// The sum of products of two inputs of one shape, over the axes that they have beyond the node's own.
struct Contraction {
  /// Whether the model lets a back end round the first input to int8 in blocks, where the second is quantized weights.
  bool may_quantize = false;
  /// The narrower float type that the model gives both operands, if any. They need not have been rounded to it.
  std::optional<DType> declared;
  bool operator==(const Contraction&) const = default;
};

struct Graph;

/// A library step or control flow, by its name in the runtime's library. Its values are Result nodes.
struct Call {
  std::string name;
  std::shared_ptr<const Attributes> attributes;
  int result_count = 0;
  /// For a recurrence, what one iteration computes; see primitives/cell.h.
  std::shared_ptr<const Graph> cell;
  /// No two calls are one: a step may draw random numbers.
  bool operator==(const Call& /*other*/) const { return false; }
};

struct Result {
  int index = 0;
  bool operator==(const Result&) const = default;
};

struct Operation : std::variant<Input, Constant, Symbolic, Iota, Map, Reshape, View, Gather, Update, Concat, Reduce,
                                Contraction, Call, Result> {
  using variant::variant;
  Operation() = default;
  SYMFUSE_DECLARE_VALUE_MEMBERS(Operation);
  bool operator==(const Operation& other) const;
};

/// That of a Call itself is None.
using Form = DatumKind;

struct Type {
  DType dtype = DType::Undefined;
  Shape shape;
  Form form = Form::Tensor;
  bool operator==(const Type&) const = default;
};

struct Node {
  Operation operation;
  Type type;
  std::vector<Id> inputs;
  /// A position in `Graph::origins`, or -1.
  int origin = -1;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&operation);
  }
  template <typename... T>
  bool is() const {
    return (std::holds_alternative<T>(operation) || ...);
  }
  const Shape& shape() const { return type.shape; }
};

/// The operator that a node came from.
struct Origin {
  std::string name;
  std::string description;  // for errors
  /// The fusion pass that its views and products belong to.
  std::optional<FusionKind> fusion_kind;
};

struct Graph {
  std::vector<Node> nodes;  // inputs before their consumers
  std::vector<Id> outputs;  // may repeat, and may be inputs or constants
  std::vector<Origin> origins;

  const Node& operator[](Id id) const { return nodes[id]; }
  int size() const { return static_cast<int>(nodes.size()); }
};

/// Applies a function to each expression of the node, its shape included.
void transform_exprs(Node& node, const std::function<Expr(const Expr&)>& function);

/// For each node, the nodes that read it, each once.
std::vector<std::vector<Id>> consumers_of(const Graph& graph);

/// For each node, whether it is the same in every run.
std::vector<bool> find_constant_nodes(const Graph& graph);

/// One line for each node.
std::string to_string(const Graph& graph, const sym::SymbolNames& names = {});

}  // namespace symfuse::prim
