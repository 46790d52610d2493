#include "schedule/operand_words.h"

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

constexpr DType kWord = DType::UInt32;

/// The nodes of a value that differ from step to step.
std::vector<NodeId> moving_part(const Graph& graph, const loop::Varying& varying, Edge value, AxisId depth) {
  const auto moves = [&](NodeId id) { return contains(varying[id], depth); };
  return filtered(loop::cone_of(graph, value.node, std::not_fn(moves)), moves);
}

/// The microkernel for the types that a contraction's operands are widened from, if those are narrower than a word.
const Microkernel* find_narrow_microkernel(const Graph& graph, const Node& node, const CpuOptions& options) {
  if (!node.is<loop::Contraction>()) return nullptr;
  const auto type_of = [&](Edge operand) {
    const auto* compute = graph[operand].as<loop::Compute>();
    return graph.type_of(compute != nullptr && compute->op == ScalarOp::Cast ? graph[operand].inputs[0] : operand);
  };
  const int found = options.find_microkernel({type_of(node.inputs[0]), type_of(node.inputs[1])}, node.dtype);
  return found >= 0 && options.microkernels[found].depth_granule() > 1 ? &options.microkernels[found] : nullptr;
}

/// Builds the words of one contraction's operands.
class WordPacker {
 public:
  WordPacker(const Graph& source, const loop::Varying& varying, loop::Rewrite& at, int granule, AxisId words)
      : source_(source),
        varying_(varying),
        at_(at),
        depth_(source.axis(source[at.id].reduced_axes().front())),
        granule_(granule),
        first_step_(at.graph.axis(words).index() * granule) {}

  Edge word_of(Edge narrow) {
    if (const auto whole = word_in_place(source_[narrow])) return *whole;
    Edge word = bits_at(narrow, first_step_);
    for (int k = 1; k < granule_; ++k) {
      const Edge bits = bits_at(narrow, first_step_ + k);
      word = compute(ScalarOp::Or, {word, compute(ScalarOp::ShiftLeft, {bits, number(8 * kWordBytes / granule_ * k)})});
    }
    return word;
  }

 private:
  Edge compute(ScalarOp op, std::vector<Edge> inputs, DType type = kWord) {
    return at_.graph.add(loop::Compute{op}, type, std::move(inputs));
  }
  Edge number(int value) { return at_.graph.add(loop::ScalarValue{value}, kWord); }

  /// The bits of the operand at one step, or 0 where that is past the end.
  Edge bits_at(Edge narrow, const Expr& step) {
    const Expr steps_left = depth_.size - 1 - step;
    const bool may_be_past = !sym::provably_nonnegative(steps_left);
    std::map<Edge, Edge> copies;
    for (const NodeId id : moving_part(source_, varying_, narrow, depth_.id)) {
      Node node = source_[id];
      for (Edge& input : node.inputs) input = copies.contains(input) ? copies[input] : at_[input];
      node.control_inputs.clear();
      loop::transform_exprs(
          node, [&](const Expr& expr) { return sym::substitute(expr, {sym::SymbolKind::Axis, depth_.id}, step); });
      if (auto* load = node.as<loop::Load>(); load != nullptr && may_be_past) load->conditions.push_back(steps_left);
      copies[{id, 0}] = at_.graph.add(std::move(node));
    }
    const DType plain = element_size(source_.type_of(narrow)) == 1 ? DType::UInt8 : DType::UInt16;
    const Edge bits = compute(ScalarOp::Cast, {compute(ScalarOp::Bitcast, {copies.at(narrow)}, plain)});
    if (!may_be_past) return bits;
    return compute(ScalarOp::Select, {at_.graph.add(loop::Predicate{{steps_left}}, DType::Bool), bits, number(0)});
  }

  /// Elements that lie side by side in an input are words already.
  std::optional<Edge> word_in_place(const Node& element) {
    const auto* load = element.as<loop::Load>();
    if (load == nullptr || !load->conditions.empty() || element.inputs.size() > 1) return std::nullopt;
    const Node& array = source_[element.inputs[0]];
    const sym::Symbol step{sym::SymbolKind::Axis, depth_.id};
    if (!array.is<loop::Data>() || !array.control_inputs.empty() ||
        sym::coefficient_of(load->offset, step) != Expr(1) || !sym::exact_div(depth_.size, granule_)) {
      return std::nullopt;
    }
    const auto offset = sym::exact_div(sym::substitute(load->offset, step, first_step_), granule_);
    if (!offset) return std::nullopt;
    return at_.graph.add(loop::Load{*offset, {}}, kWord, {at_.graph.add(array.operation, kWord)});
  }

  const Graph& source_;
  const loop::Varying& varying_;
  loop::Rewrite& at_;
  const loop::Axis& depth_;
  int granule_;
  Expr first_step_;
};

}  // namespace

Graph pack_operands_in_words(const Graph& graph, const CpuOptions& options) {
  const auto has_narrow_operands = [&](const Node& node) {
    return find_narrow_microkernel(graph, node, options) != nullptr;
  };
  if (!any_of(graph.nodes, has_narrow_operands)) return graph;
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  const auto order = loop::order_axes(graph);
  // Products over one axis keep sharing one, and so can share their first operand.
  std::map<std::pair<AxisId, int>, AxisId> word_axes;

  return loop::deduplicate(loop::rewrite(graph, [&](loop::Rewrite& at) {
    Node product = graph[at.id];
    if (!has_narrow_operands(product) || product.reduced_axes().size() != 1) return;
    const Microkernel& microkernel = *find_narrow_microkernel(graph, product, options);
    if (microkernel.operands[0] == microkernel.operands[1] && has_weights_first(product, constant))
      std::swap(product.inputs[0], product.inputs[1]);
    const loop::Axis& depth = graph.axis(product.reduced_axes().front());
    const auto can_move = [&](Edge operand) {
      return contains(varying[operand.node], depth.id) &&
             all_of(moving_part(graph, varying, operand, depth.id), [&](NodeId id) {
               return graph[id].is<loop::Load, loop::Compute, loop::ScalarValue, loop::Predicate>();
             });
    };
    if (!all_of(product.inputs, can_move) || !suits_microkernels(graph, product, varying, constant, order)) return;

    const int granule = microkernel.depth_granule();
    const auto [words, is_new] = word_axes.try_emplace({depth.id, granule});
    if (is_new) words->second = at.graph.create_axis(depth.name + "_words", sym::ceil_div(depth.size, granule));
    WordPacker packer(graph, varying, at, granule, words->second);
    at.node.inputs = mapped(product.inputs, [&](Edge widened) { return packer.word_of(graph[widened].inputs[0]); });
    at.node.operation = loop::Contraction{{words->second}, microkernel.operands[0], microkernel.operands[1]};
  }));
}

}  // namespace symfuse::schedule
