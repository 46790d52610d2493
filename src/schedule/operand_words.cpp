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
#include "schedule/strides.h"
#include "schedule/window_images.h"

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
  const auto type_of = [&](Edge operand) { return graph.type_of(loop::before_cast(graph, operand)); };
  const int found = options.find_microkernel({type_of(node.inputs[0]), type_of(node.inputs[1])}, node.dtype);
  return found >= 0 && options.microkernels[found].depth_granule() > 1 ? &options.microkernels[found] : nullptr;
}

/// Builds the words of one contraction's operands.
class WordPacker {
 public:
  WordPacker(const Graph& source, const loop::Varying& varying, loop::Rewrite& at, int granule, const Expr& word)
      : source_(source),
        varying_(varying),
        at_(at),
        depth_(source.axis(source[at.id].reduced_axes().back())),
        granule_(granule),
        first_step_(word * granule) {}

  /// Elements that lie side by side in an input are words already, and so is their padding.
  std::optional<Edge> word_in_place(Edge narrow) {
    const Node& element = source_[narrow];
    const auto* function = element.as<loop::Compute>();
    if (function == nullptr || function->op != ScalarOp::Select) return load_word(element);
    const auto moves = [&](int input) { return contains(varying_[element.inputs[input].node], depth_.id); };
    const auto inside = moves(0) || moves(2) ? std::nullopt : load_word(source_[element.inputs[1]]);
    if (!inside) return std::nullopt;
    const Edge fill =
        compute(ScalarOp::Mul, {bits_of(at_[element.inputs[2]]), number(granule_ == 4 ? 0x01010101 : 0x00010001)});
    return compute(ScalarOp::Select, {at_[element.inputs[0]], *inside, fill});
  }

  Edge gathered_word(Edge narrow) {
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
  Edge bits_of(Edge narrow) {
    const DType plain = element_size(at_.graph.type_of(narrow)) == 1 ? DType::UInt8 : DType::UInt16;
    return compute(ScalarOp::Cast, {compute(ScalarOp::Bitcast, {narrow}, plain)});
  }

  /// The bits of the operand at one step, or 0 where that is past the end.
  Edge bits_at(Edge narrow, const Expr& step) {
    const Expr steps_left = depth_.size - 1 - step;
    const bool may_be_past = !sym::provably_nonnegative(steps_left);
    if (sym::provably_nonnegative(-1 - steps_left)) return number(0);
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
    const Edge bits = bits_of(copies.at(narrow));
    if (!may_be_past) return bits;
    return compute(ScalarOp::Select, {at_.graph.add(loop::Predicate{{steps_left}}, DType::Bool), bits, number(0)});
  }

  std::optional<Edge> load_word(const Node& element) {
    const auto* load = element.as<loop::Load>();
    if (load == nullptr || element.inputs.size() > 1) return std::nullopt;
    const Node& array = source_[element.inputs[0]];
    const sym::Symbol step{sym::SymbolKind::Axis, depth_.id};
    if (!array.control_inputs.empty() ||
        any_of(load->conditions, [&](const Expr& condition) { return condition.uses(step); }) ||
        sym::coefficient_of(load->offset, step) != Expr(1) || !sym::exact_div(depth_.size, granule_)) {
      return std::nullopt;
    }
    const auto offset = sym::exact_div(sym::substitute(load->offset, step, first_step_), granule_);
    if (!offset) return std::nullopt;
    loop::Operation words = array.operation;
    if (auto* workspace = std::get_if<loop::Workspace>(&words))
      workspace->element_count = sym::ceil_div(workspace->element_count, granule_);
    return at_.graph.add(loop::Load{*offset, load->conditions}, kWord, {at_.graph.add(words, kWord)});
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
  // A graph built by hand may have workspaces, whose ids ours must not meet.
  const bool may_add_workspaces = !loop::has_node<loop::Workspace>(graph) && !loop::updates_an_array(graph);
  // Products over one axis keep sharing one, and so can share their first operand.
  std::map<std::pair<AxisId, int>, AxisId> word_axes;

  return loop::deduplicate(loop::rewrite(graph, [&](loop::Rewrite& at) {
    Node product = graph[at.id];
    if (!has_narrow_operands(product) || product.reduced_axes().empty()) return;
    const Microkernel& microkernel = *find_narrow_microkernel(graph, product, options);
    if (microkernel.operands[0] == microkernel.operands[1] && has_weights_first(product, constant))
      std::swap(product.inputs[0], product.inputs[1]);
    const loop::Axis& depth = graph.axis(product.reduced_axes().back());
    const auto can_move = [&](Edge operand) {
      return contains(varying[operand.node], depth.id) &&
             all_of(moving_part(graph, varying, operand, depth.id), [&](NodeId id) {
               return graph[id].is<loop::Load, loop::Compute, loop::ScalarValue, loop::Predicate>();
             });
    };
    if (!all_of(product.inputs, can_move) || !suits_microkernels(graph, product, varying, constant, order)) return;

    const int granule = microkernel.depth_granule();
    const Expr word_count = sym::ceil_div(depth.size, granule);
    auto over = without(product.reduced_axes(), {depth.id});
    Expr word;
    if (word_count != 1 || over.empty()) {
      const auto [words, is_new] = word_axes.try_emplace({depth.id, granule});
      if (is_new) words->second = at.graph.create_axis(depth.name + "_words", word_count);
      over.push_back(words->second);
      word = at.graph.axis(words->second).index();
    }
    WordPacker packer(graph, varying, at, granule, word);
    const auto word_of = [&](Edge widened) {
      const Edge narrow = graph[widened].inputs[0];
      if (const auto whole = packer.word_in_place(narrow)) return *whole;
      const Edge gathered = packer.gathered_word(narrow);
      if (constant[narrow.node] || !may_add_workspaces) return gathered;
      const auto positions = loop::in_order(without(varying[narrow.node], product.reduced_axes()), order);
      return through_image(at.graph, gathered, positions, over, ImageOrder::DepthLast);
    };
    at.node.inputs = mapped(product.inputs, word_of);
    at.node.operation = loop::Contraction{over, microkernel.operands[0], microkernel.operands[1]};
  }));
}

}  // namespace symfuse::schedule
