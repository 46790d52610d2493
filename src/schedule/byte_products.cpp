#include "schedule/byte_products.h"

#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/products.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::Node;
using loop::NodeId;
using sym::Expr;

constexpr int kWordBytes = 4;

bool is_cast_from(const Graph& graph, Edge value, DType type) {
  const auto* compute = graph[value].as<loop::Compute>();
  return compute != nullptr && compute->op == ScalarOp::Cast && graph.type_of(graph[value].inputs[0]) == type;
}

class WordPacker {
 public:
  explicit WordPacker(const Graph& graph)
      : graph_(graph),
        varying_(loop::varying_axes(graph)),
        constant_(loop::find_constant_nodes(graph)),
        order_(loop::order_axes(graph)),
        result_(loop::empty_like(graph)),
        copier_(graph, result_) {}

  Graph run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (!qualifies(node)) {
        copier_.copy(id);
        continue;
      }
      const loop::Axis& depth = graph_.axis(node.reduced_axes().front());
      const AxisId words = word_axis(depth);
      const Edge left = word_of(node.inputs[0], depth, words, DType::UInt32);
      const Edge right = word_of(node.inputs[1], depth, words, DType::Int32);
      copier_.replace(id, result_.add(loop::Contraction{{words}}, DType::Int32, {left, right}));
    }
    copier_.finish();
    return std::move(result_);
  }

 private:
  /// The nodes of a value that differ from step to step.
  std::vector<NodeId> moving_part(Edge value, AxisId depth) const {
    const auto moves = [&](NodeId id) { return contains(varying_[id], depth); };
    return filtered(loop::cone_of(graph_, value.node, std::not_fn(moves)), moves);
  }

  bool qualifies(const Node& node) const {
    if (!node.is<loop::Contraction>() || node.dtype != DType::Int32 || node.reduced_axes().size() != 1) return false;
    const AxisId depth = node.reduced_axes().front();
    const auto can_move = [&](Edge operand) {
      return contains(varying_[operand.node], depth) && all_of(moving_part(operand, depth), [&](NodeId id) {
               return graph_[id].is<loop::Load, loop::Compute, loop::ScalarValue, loop::Predicate>();
             });
    };
    return is_cast_from(graph_, node.inputs[0], DType::UInt8) && is_cast_from(graph_, node.inputs[1], DType::Int8) &&
           all_of(node.inputs, can_move) && suits_microkernels(graph_, node, varying_, constant_, order_);
  }

  /// Products over one axis keep sharing one, and so can share their first operand.
  AxisId word_axis(const loop::Axis& depth) {
    const auto [entry, is_new] = word_axes_.try_emplace(depth.id);
    if (is_new) {
      entry->second =
          result_.create_axis(depth.name + "_words", sym::floor_div(depth.size + kWordBytes - 1, kWordBytes));
    }
    return entry->second;
  }

  /// The operand at one step, or 0 where that is past the end.
  Edge step_of(Edge operand, const loop::Axis& depth, const Expr& step) {
    const Expr steps_left = depth.size - 1 - step;
    const bool may_be_past = !sym::provably_nonnegative(steps_left);
    std::map<Edge, Edge> copies;
    for (const NodeId id : moving_part(operand, depth.id)) {
      Node node = graph_[id];
      for (Edge& input : node.inputs) input = copies.contains(input) ? copies[input] : copier_[input];
      node.control_inputs.clear();
      loop::transform_exprs(
          node, [&](const Expr& expr) { return sym::substitute(expr, {sym::SymbolKind::Axis, depth.id}, step); });
      if (auto* load = node.as<loop::Load>(); load != nullptr && may_be_past) load->conditions.push_back(steps_left);
      copies[{id, 0}] = result_.add(std::move(node));
    }
    if (!may_be_past) return copies.at(operand);
    const Edge is_inside = result_.add(loop::Predicate{{steps_left}}, DType::Bool);
    return result_.add(loop::Compute{ScalarOp::Select}, DType::Int32, {is_inside, copies.at(operand), number(0)});
  }

  /// Bytes that lie side by side in an input are words already.
  std::optional<Edge> word_in_place(Edge operand, const loop::Axis& depth, const Expr& first_step, DType type) {
    const Node& byte = graph_[graph_[operand].inputs[0]];
    const auto* load = byte.as<loop::Load>();
    const sym::Symbol step{sym::SymbolKind::Axis, depth.id};
    if (load == nullptr || !load->conditions.empty() || byte.inputs.size() > 1 ||
        !graph_[byte.inputs[0]].is<loop::Data>() || !graph_[byte.inputs[0]].control_inputs.empty() ||
        sym::coefficient_of(load->offset, step) != Expr(1) || !sym::exact_div(depth.size, kWordBytes)) {
      return std::nullopt;
    }
    const auto offset = sym::exact_div(sym::substitute(load->offset, step, first_step), kWordBytes);
    if (!offset) return std::nullopt;
    return result_.add(loop::Load{*offset, {}}, type, {result_.add(graph_[byte.inputs[0]].operation, type)});
  }

  Edge word_of(Edge operand, const loop::Axis& depth, AxisId words, DType type) {
    const Expr first_step = result_.axis(words).index() * kWordBytes;
    if (const auto whole = word_in_place(operand, depth, first_step, type)) return *whole;
    const auto apply = [&](ScalarOp op, Edge a, Edge b) {
      return result_.add(loop::Compute{op}, DType::Int32, {a, b});
    };
    Edge word = apply(ScalarOp::And, step_of(operand, depth, first_step), number(0xff));
    for (int k = 1; k < kWordBytes; ++k) {
      const Edge byte = apply(ScalarOp::And, step_of(operand, depth, first_step + k), number(0xff));
      word = apply(ScalarOp::Or, word, apply(ScalarOp::ShiftLeft, byte, number(int64_t{8} * k)));
    }
    return type == DType::Int32 ? word : result_.add(loop::Compute{ScalarOp::Cast}, type, {word});
  }

  Edge number(int64_t value) { return result_.add(loop::ScalarValue{value}, DType::Int32); }

  const Graph& graph_;
  std::vector<std::vector<AxisId>> varying_;
  std::vector<bool> constant_;
  std::vector<AxisId> order_;
  Graph result_;
  loop::Copier copier_;
  std::map<AxisId, AxisId> word_axes_;
};

}  // namespace

Graph pack_bytes_in_words(const Graph& graph) {
  const auto may_qualify = [](const Node& node) { return node.is<loop::Contraction>() && node.dtype == DType::Int32; };
  return any_of(graph.nodes, may_qualify) ? loop::deduplicate(WordPacker(graph).run()) : graph;
}

}  // namespace symfuse::schedule
