#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/format.h"
#include "schedule/gpu/schedule.h"

namespace symfuse::codegen::gpu {

using loop::AxisId;
using loop::NodeId;
using Axes = std::vector<AxisId>;

/// The variable of a node: one, or one for each element of a vector.
using Value = std::vector<std::string>;

/// The variables that hold axes and nodes at one place in a kernel. A nested block works on a copy.
struct Scope {
  std::map<AxisId, std::string> axes;
  std::map<NodeId, Value> values;
  AxisId along = loop::kNoAxis;  // an axis whose variable is the start of a vector
  std::string guard;             // where this is false, the axes are 0 and nothing may be stored or summed
};

/// Writes the statements that one thread runs, for any node of a group. Size variable k is `s<k>`, Data k is `in<k>`
/// and Output k is `out<k>`.
class BodyWriter {
 public:
  explicit BodyWriter(const schedule::gpu::Group& group);

  const std::string& text() const { return text_; }
  const Axes& varying(NodeId id) const { return varying_[id]; }
  Axes in_order(const Axes& axes) const;

  template <typename... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    text_.append(2 * depth_, ' ').append(format(pattern, arguments...)).push_back('\n');
  }
  void block(const std::string& head, const std::function<void()>& body);
  std::string fresh(std::string_view prefix) { return format("{}{}", prefix, names_++); }
  void repeat(const char* counter, int times, const std::function<void()>& body) {
    block(format("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", counter, times), body);
  }
  void only_if(const std::string& condition, const std::function<void()>& body) {
    block(condition.empty() ? "" : format("if ({})", condition), body);
  }
  /// Names a value.
  std::string let(std::string_view type, const std::string& value);

  std::string index(const sym::Expr& expr, const Scope& scope, const std::vector<std::string>& indirect = {});
  /// The number of positions of these axes. A short tile counts as whole, unless the scope says which tile it is.
  std::string count(const Axes& axes, const Scope& scope = {});
  void bind(AxisId axis, const std::string& value, Scope& scope) const;
  /// Gives the axes their values at a row-major position below `count`. A small position fits in 32 bits.
  void bind(const Axes& axes, const std::string& position, Scope& scope, bool is_small = false);
  /// The scope at a position that may be past the end, with a guard that says whether it is. With a width, it covers a
  /// vector along the last axis. If `end` is given, it is an earlier end than that of the axes.
  Scope slot(const Axes& axes, const std::string& position, int width, const Scope& outside, bool is_small = false,
             const std::string& end = {});

  /// Which steps of a loop a thread takes, where a team shares it.
  struct Share {
    std::string lane;
    std::string lanes;
    int width;  // along the group's vector axis
    int steps;
  };
  /// A loop whose body needs `roots`. What they take from reductions that do not vary in it is computed before it.
  void loop(const Axes& axes, const std::vector<NodeId>& roots, const Share* share, Scope& scope,
            const std::function<void(Scope&)>& body);
  /// Computes as much of what the roots need as does not vary along these axes.
  void hoist(const std::vector<NodeId>& roots, const Axes& axes, Scope& scope);
  /// Starts the loads that the roots need in all slots, so that they are under way together.
  void prefetch(const std::vector<NodeId>& roots, std::span<Scope> slots);
  std::vector<NodeId> inputs_of(const std::vector<NodeId>& nodes) const;

  const Value& value(NodeId id, Scope& scope);

  /// Variables for the running totals of reductions or contractions.
  std::vector<Value> start_totals(const std::vector<NodeId>& reductions, const Scope& scope);
  void accumulate(const std::vector<NodeId>& reductions, const std::vector<Value>& totals, Scope& inside);
  /// The totals of reductions over the same axes, or this thread's share of them.
  std::vector<Value> reduce(const std::vector<NodeId>& reductions, const Share* share, Scope& scope);
  /// Makes the totals the values of their nodes.
  void finish_totals(const std::vector<NodeId>& reductions, const std::vector<Value>& totals, Scope& scope);

  std::string combine(NodeId reduction, const std::string& a, const std::string& b) const;
  std::string multiply_add(NodeId contraction, const std::string& a, const std::string& b,
                           const std::string& sum) const;

  std::string array_name(NodeId array) const;
  /// The group's stores, by the inner axes that they vary along.
  std::map<Axes, std::vector<NodeId>> stores_by_loop() const;
  void store(NodeId id, Scope& scope);
  /// All that a position stores, with one loop for each shape.
  void store_all(Scope& scope, const Share* share = nullptr);

 private:
  using Atoms = std::unordered_map<sym::Expr, std::string, sym::ExprHash>;
  std::string sum(const sym::Expr& expr, const Scope& scope, const std::vector<std::string>& indirect, Atoms& atoms);
  std::string atom(const sym::AtomPtr& atom, const Scope& scope, const std::vector<std::string>& indirect,
                   Atoms& atoms);
  std::vector<std::string> tests(const std::vector<sym::Expr>& conditions, const Scope& scope,
                                 const std::vector<std::string>& indirect);
  bool is_ragged(AxisId axis, const Axes& axes, const Scope& scope) const;
  std::string extent(AxisId axis, const Axes& axes, const Scope& scope);
  std::vector<std::string> inside_tiles(const Axes& axes, const Scope& outside, const Scope& inside);
  void serial_loop(const Axes& axes, const std::vector<NodeId>& roots, const Scope& scope,
                   const std::function<void(Scope&)>& body);
  int width(NodeId id, const Scope& scope) const;
  std::string expression(NodeId id, const std::vector<std::string>& operands, const Scope& scope);
  std::string load_condition(const loop::Node& node, const std::vector<std::string>& indirect, const Scope& scope);
  Value load_vector(const loop::Node& node, const std::vector<std::string>& indirect, const Scope& scope);
  /// Of one element, or of a whole vector.
  void write(NodeId store, const Value& values, const std::vector<std::string>& indirect, const Scope& scope);
  std::string combined(ScalarOp function, DType dtype, const std::string& old, const std::string& value);
  std::string checked_index(const loop::Index& check, const std::vector<std::string>& operands, const Scope& scope);

  const schedule::gpu::Group& group_;
  const loop::Graph& graph_;
  std::vector<Axes> varying_;
  std::vector<std::vector<NodeId>> consumers_;
  std::vector<bool> from_reduction_;
  std::string text_;
  size_t depth_ = 1;
  int names_ = 0;
};

}  // namespace symfuse::codegen::gpu
