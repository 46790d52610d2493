#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "symbolic/expr.h"

/// The loop IR. A value is a function of named axes, and is constant along every axis that it does not name.
/// In expressions, Size symbol k is size variable k, and an Axis symbol has the id of its axis.
namespace symfuse::loop {

using sym::Expr;
using AxisId = int;
using NodeId = int;  // a position in `Graph::nodes`

constexpr AxisId kNoAxis = -1;

struct SizeVariable {
  std::string name;
  sym::Range range = sym::kSizeRange;
  bool operator==(const SizeVariable&) const = default;
};

struct Axis {
  /// All but Original appear in impl graphs only. A split gives an Outer and an Inner axis; the size of the Inner one
  /// depends on the Outer one, since the last tile may be short.
  enum class Kind : uint8_t { Original, Outer, Inner, Merged };

  AxisId id = 0;
  std::string name;
  Expr size;
  Kind kind = Kind::Original;
  std::vector<AxisId> from;  // what it was split or merged from

  Expr index() const { return Expr::axis(id, size); }
  bool operator==(const Axis&) const = default;
};

/// One output of a node.
struct Edge {
  NodeId node = 0;
  int output = 0;
  auto operator<=>(const Edge&) const = default;
};

/// An array that the caller passes in.
struct Data {
  int index = 0;
  bool constant = false;  // the same in every call, so it may be packed once
  bool operator==(const Data&) const = default;
};

/// An array that the call fills. Its inputs are the Stores that write it.
struct Output {
  int index = 0;
  /// The index of a Data whose elements it holds when the call starts. The caller copies them, or passes one array as
  /// both. Loads of that Data give its old elements either way, and a call that fails a check writes nothing here.
  std::optional<int> initial;
  bool operator==(const Output&) const = default;
};

enum class Scope : uint8_t {
  Global,     // passes values from one group to another
  Constant,   // likewise, but is written only once for all calls
  Workgroup,  // scratch of a CPU thread; shared memory on a GPU
  Lane,       // registers of a GPU thread
};

/// A temporary array. The one that is written has its Stores as inputs; those that are read have none, and the same
/// buffer id.
struct Workspace {
  int buffer = 0;
  Expr element_count;
  Scope scope = Scope::Global;
  bool operator==(const Workspace&) const = default;
};

/// Reads the array that is input 0 at an offset in elements, in which Indirect symbol k is input k + 1, an Index.
/// Where a condition is negative it reads nothing and gives 0.
struct Load {
  Expr offset;
  std::vector<Expr> conditions;
  bool operator==(const Load&) const = default;
};

/// Writes input 0 for every position of `axes` at which no condition is negative, into the Output or Workspace that
/// consumes this node. Indirect symbol k is input k + 1, an Index.
struct Store {
  Expr offset;
  std::vector<AxisId> axes;
  std::vector<Expr> conditions;
  /// Positions that differ only in these axes may reach one element, and do so in row-major order. Others race.
  std::vector<AxisId> ordered;
  /// If set, the element becomes this function of itself and the value.
  std::optional<ScalarOp> combine;
  bool operator==(const Store&) const = default;
};

/// A Scalar of the node's type: a literal, a size variable, or for int64 any expression. Indirect symbol k is input k.
struct ScalarValue {
  Expr value;
  bool operator==(const ScalarValue&) const = default;
};

/// True where no condition is negative. Indirect symbol k is input k.
struct Predicate {
  std::vector<Expr> conditions;
  bool operator==(const Predicate&) const = default;
};

/// Makes the int64 input 0 safe to index with: a negative one counts from `bound`, and one still outside [0, bound)
/// gives 0 and fails the call. An optional bool input 1 says where the check applies.
struct Index {
  Expr bound;
  int label = 0;  // tells the caller which check failed
  bool operator==(const Index&) const = default;
};

/// Its input, with more axes.
struct Broadcast {
  std::vector<AxisId> axes;
  bool operator==(const Broadcast&) const = default;
};

struct Compute {
  ScalarOp op = ScalarOp::Add;
  bool operator==(const Compute&) const = default;
};

enum class Reduction : uint8_t {
  Sum,
  Product,
  Min,
  Max,
  All,
  Any,
  // These have two outputs.
  ArgMin,  // the extreme, and its first position as int64, row-major over the axes; a NaN is the extreme
  ArgMax,
  Softmax,  // the maximum m, and the sum of exp(x - m)
  Moments,  // the mean m, and the sum of (x - m)^2
};

struct Reduce {
  Reduction kind = Reduction::Sum;
  std::vector<AxisId> over;
  bool operator==(const Reduce&) const = default;
};

/// The sum of the product of its two inputs, in the node's type.
struct Contraction {
  std::vector<AxisId> over;
  /// Set by the scheduler, for narrow operands. Each input is then a uint32 that holds as many elements of this type as
  /// fit, and the products of all of them are summed. Beside float32 activations, narrower float weights stay as they
  /// are.
  std::optional<DType> a_elements;
  std::optional<DType> b_elements;
  /// Whether the first input may be rounded to int8, in blocks with a scale each, where the second is quantized
  /// weights.
  bool may_quantize = false;
  /// Set by the scheduler, for quantized weights. Each input is then the first word of a record of this many steps, and
  /// the weights' records end in numbers of these types. schedule/record_format.h has the layout.
  int record_steps = 0;
  std::optional<DType> scales;
  std::optional<DType> zero_points;

  bool has_words() const { return a_elements || b_elements; }
  bool operator==(const Contraction&) const = default;
};

/// Lays input k, along its axis parts[k], after the inputs before it, along `axis`.
struct Concat {
  AxisId axis = kNoAxis;
  std::vector<AxisId> parts;
  bool operator==(const Concat&) const = default;
};

struct Operation : std::variant<Data, Output, Workspace, Load, Store, ScalarValue, Predicate, Index, Broadcast, Compute,
                                Reduce, Contraction, Concat> {
  using Kinds = variant;
  using variant::variant;
  Operation() = default;
  SYMFUSE_DECLARE_VALUE_MEMBERS(Operation);
  bool operator==(const Operation& other) const;
};

enum class ExecCondition : uint8_t {
  Always,
  /// Constant across the innermost loop of its stage, and computed once outside it.
  Hoisted,
  /// Constant across tiles that follow each other, and computed only when one of its own axes moves on.
  OnTileChange,
};

struct NodeSched {
  std::vector<AxisId> axis;  // outermost first
  AxisId loop_axis = kNoAxis;
  ExecCondition exec_condition = ExecCondition::Always;
  bool operator==(const NodeSched&) const = default;
};

struct GraphSched {
  std::vector<AxisId> axis;
  AxisId loop_axis = kNoAxis;
  bool operator==(const GraphSched&) const = default;
};

struct Node {
  Operation operation;
  /// Of an array, the type of its elements. Of ArgMin and ArgMax, that of the first output.
  DType dtype = DType::Undefined;
  std::vector<Edge> inputs;
  std::vector<NodeId> control_inputs;
  std::string name;  // a label: may repeat or be empty
  NodeSched sched;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&operation);
  }
  template <typename T>
  T* as() {
    return std::get_if<T>(&operation);
  }
  template <typename... T>
  bool is() const {
    return (std::holds_alternative<T>(operation) || ...);
  }
  bool is_array() const { return is<Data, Output, Workspace>(); }
  int output_count() const { return is<Reduce>() && as<Reduce>()->kind >= Reduction::ArgMin ? 2 : 1; }
  DType output_type(int output) const;
  /// The axes that a Reduce or Contraction sums away; none for other nodes.
  const std::vector<AxisId>& reduced_axes() const;
  bool operator==(const Node&) const = default;
};

/// A hint graph says what to compute. An impl graph is one that the scheduler has given tiles and buffers.
struct Graph {
  std::string name;
  std::vector<SizeVariable> sizes;
  std::vector<Axis> axes;   // ids are unique, but need not be dense
  std::vector<Node> nodes;  // data inputs come before their consumers; control inputs need not
  GraphSched sched;

  Expr create_size(std::string size_name, sym::Range range = sym::kSizeRange);
  AxisId create_axis(std::string axis_name, Expr size, Axis::Kind kind = Axis::Kind::Original,
                     std::vector<AxisId> from = {});
  Edge add(Node node);
  Edge add(Operation operation, DType dtype, std::vector<Edge> inputs = {});

  /// Null if there is none.
  const Axis* find_axis(AxisId id) const;
  /// An unknown id is an error.
  const Axis& axis(AxisId id) const;
  const Node& operator[](NodeId id) const { return nodes[id]; }
  const Node& operator[](Edge edge) const { return nodes[edge.node]; }
  DType type_of(Edge edge) const { return nodes[edge.node].output_type(edge.output); }
  int size() const { return static_cast<int>(nodes.size()); }
  bool operator==(const Graph&) const = default;
};

/// Such as "node 3 'total' (reduce)".
std::string describe(const Graph& graph, NodeId id);
std::string_view kind_name(const Operation& operation);

/// Applies a function to each expression of the node.
void transform_exprs(Node& node, const std::function<Expr(const Expr&)>& function);
void for_each_expr(const Node& node, const std::function<void(const Expr&)>& visit);
/// Applies a function to each list of axes of the node, its `sched.axis` included.
void transform_axis_lists(Node& node, const std::function<void(std::vector<AxisId>&)>& function);

/// For each node, the axes that its outputs vary along, ascending. Arrays have none.
using Varying = std::vector<std::vector<AxisId>>;
Varying varying_axes(const Graph& graph);
/// For each node, the nodes that read it, each once.
std::vector<std::vector<NodeId>> consumers_of(const Graph& graph);

/// Copies nodes into another graph, for partitions and merges; passes use `rewrite`. Sources map to copies by id, and
/// edges are relinked through that map, so names play no part. Sizes and axes are the caller's to carry over.
class Copier {
 public:
  Copier(const Graph& source, Graph& target) : source_(source), target_(target), copies_(source.nodes.size()) {}

  /// The source node with its data inputs relinked, which must have been copied. Control edges wait for `finish`.
  Node relinked(NodeId id) const;
  Edge copy(NodeId id) { return replace(id, target_.add(relinked(id))); }
  /// Lets a node of the target stand for a source node, output for output.
  Edge replace(NodeId id, Edge copy);
  void replace(NodeId id, std::vector<Edge> outputs) { copies_[id] = std::move(outputs); }
  bool has(NodeId id) const { return !copies_[id].empty(); }
  Edge operator[](Edge source) const;
  /// Adds the control edges whose two ends were copied.
  void finish();

 private:
  const Graph& source_;
  Graph& target_;
  std::vector<std::vector<Edge>> copies_;
};

/// The sizes, axes and sched of the graph, without its nodes.
Graph empty_like(const Graph& graph);

}  // namespace symfuse::loop
