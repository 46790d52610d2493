#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/format.h"
#include "loop/graph.h"

namespace symfuse::codegen::gpu {

using loop::AxisId;
using loop::NodeId;
using Axes = std::vector<AxisId>;

/// The variables that hold axes and nodes at one place in a kernel. A nested block works on a copy.
struct Scope {
  std::map<AxisId, std::string> axes;
  std::map<NodeId, std::string> values;
};

/// Writes the statements that one thread runs, for any node of a graph. Size variable k is `s<k>`, Data k is `in<k>`
/// and Output k is `out<k>`.
class BodyWriter {
 public:
  explicit BodyWriter(const loop::Graph& graph);

  const std::string& text() const { return text_; }
  const Axes& varying(NodeId id) const { return varying_[id]; }
  Axes in_order(const Axes& axes) const;

  template <typename... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    text_.append(2 * depth_, ' ').append(format(pattern, arguments...)).push_back('\n');
  }
  void block(const std::string& head, const std::function<void()>& body);
  std::string fresh(std::string_view prefix) { return format("{}{}", prefix, names_++); }
  /// Names a value.
  std::string let(std::string_view type, const std::string& value);

  std::string index(const sym::Expr& expr, const Scope& scope, const std::vector<std::string>& indirect = {});
  /// The number of positions of these axes, with short tiles counted as whole.
  std::string count(const Axes& axes);
  /// Gives the axes their values at a row-major position below `count`.
  void bind(const Axes& axes, const std::string& position, Scope& scope);
  void bind(AxisId axis, const std::string& value, Scope& scope) const;
  /// The condition that none of the axes is past the end of a short tile; empty if there is none.
  std::string inside_tiles(const Axes& axes, const Scope& scope);

  /// Which steps of a loop a thread takes, where a team shares it.
  struct Share {
    std::string first;
    std::string step;
  };
  /// A loop whose body needs `roots`. What they take from reductions that do not vary in it is computed before it.
  void loop(const Axes& axes, const std::vector<NodeId>& roots, const Share* share, Scope& scope,
            const std::function<void(Scope&)>& body);

  std::string value(NodeId id, Scope& scope);
  /// A variable with the result of a reduction or contraction, or with this thread's share of it.
  std::string reduce(NodeId id, const Share* share, Scope& scope);
  std::string identity(NodeId reduction) const;
  std::string combine(NodeId reduction, const std::string& a, const std::string& b) const;
  std::string multiply_add(NodeId contraction, const std::string& a, const std::string& b,
                           const std::string& sum) const;

  std::string array_name(NodeId array) const;
  /// The arrays that a store writes.
  const std::vector<NodeId>& targets(NodeId store) const { return consumers_[store]; }
  void store(NodeId id, Scope& scope);

 private:
  using Atoms = std::unordered_map<sym::Expr, std::string, sym::ExprHash>;
  std::string sum(const sym::Expr& expr, const Scope& scope, const std::vector<std::string>& indirect, Atoms& atoms);
  std::string atom(const sym::AtomPtr& atom, const Scope& scope, const std::vector<std::string>& indirect,
                   Atoms& atoms);
  std::vector<std::string> tests(const std::vector<sym::Expr>& conditions, const Scope& scope,
                                 const std::vector<std::string>& indirect);
  std::string expression(NodeId id, Scope& scope);
  std::string load(const loop::Node& node, const std::vector<std::string>& indirect, const Scope& scope);
  std::string checked_index(const loop::Index& check, const std::vector<std::string>& operands, const Scope& scope);

  const loop::Graph& graph_;
  std::vector<Axes> varying_;
  std::vector<std::vector<NodeId>> consumers_;
  Axes order_;
  std::vector<bool> from_reduction_;
  std::string text_;
  size_t depth_ = 1;
  int names_ = 0;
};

}  // namespace symfuse::codegen::gpu
