#include "schedule/online_softmax.h"

#include <cmath>
#include <map>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/formulas.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::Node;
using loop::NodeId;
using loop::Reduction;

constexpr int64_t kGranule = 64;  // keeps vectors whole and aligned

bool computes(const Node& node, ScalarOp op) { return node.is<loop::Compute>() && node.as<loop::Compute>()->op == op; }
bool reduces_by(const Node& node, Reduction kind) {
  return node.is<loop::Reduce>() && node.as<loop::Reduce>()->kind == kind;
}

Edge power_of_two_above(Graph& graph, const sym::Expr& count, DType dtype) {
  constexpr int kExponentBits = 0x7f800000;
  const auto convert = [&](ScalarOp op, Edge value, DType to) { return graph.add(loop::Compute{op}, to, {value}); };
  const Edge twice = convert(ScalarOp::Cast, graph.add(loop::ScalarValue{2 * count + 1}, DType::Int64), DType::Float32);
  const Edge bits = convert(ScalarOp::Bitcast, twice, DType::Int32);
  const Edge mask = graph.add(loop::ScalarValue{kExponentBits}, DType::Int32);
  const Edge power =
      convert(ScalarOp::Bitcast, Formulas(graph, DType::Int32).apply(ScalarOp::And, bits, mask), DType::Float32);
  return dtype == DType::Float32 ? power : convert(ScalarOp::Cast, power, dtype);
}

/// How the keys are divided: into the chunks of a loop, into parts along an axis, or not at all.
struct KeyPieces {
  sym::Expr extent;  // of all keys
  ChunkLoop* loop = nullptr;
  AxisId parts = loop::kNoAxis;

  bool is_whole() const { return loop == nullptr && parts == loop::kNoAxis; }
};

/// A value is *keyed* if it varies along the keys, and *late* if it is known only once all keys have been seen. One
/// that is both is a *weight*. It cannot be computed chunk by chunk, but a sum of weights can be if they factor.
class OnlineRewriter {
 public:
  OnlineRewriter(const Graph& graph, NodeId peak, KeyPieces pieces)
      : graph_(graph),
        peak_(peak),
        keys_(graph[peak].reduced_axes().front()),
        pieces_(std::move(pieces)),
        varying_(loop::varying_axes(graph)),
        order_(loop::order_axes(graph)),
        late_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id)
      late_[id] = sums_keys(id) || any_of(graph[id].inputs, [&](Edge input) { return late_[input.node]; });
  }

  std::optional<Graph> run() {
    if (!all_of(iota_range(0, graph_.size()), [&](NodeId id) { return can_repeat(id); })) return std::nullopt;
    const Graph result = loop::rewrite(graph_, [&](loop::Rewrite& at) {
      if (sums_keys(at.id) && factors_) at.replace(has_late_input(at.id) ? sum_weights(at) : fold(at));
    });
    return factors_ && multiplies_weights_ ? std::optional(loop::deduplicate(result)) : std::nullopt;
  }

 private:
  /// A weight as finish(term), where the term is not late, and `finish` is linear and the same for all keys.
  struct Factors {
    Edge term;
    std::function<Edge(Edge)> finish;
    bool is_exponential = true;  // whether the term is exp(score - largest) and no more
  };

  bool sums_keys(NodeId id) const { return contains(graph_[id].reduced_axes(), keys_); }
  bool is_keyed(Edge edge) const { return contains(varying_[edge.node], keys_); }
  bool is_late(Edge edge) const { return late_[edge.node]; }
  bool is_weight(Edge edge) const { return is_keyed(edge) && is_late(edge); }
  bool has_late_input(NodeId id) const {
    return any_of(graph_[id].inputs, [&](Edge input) { return is_late(input); });
  }

  /// Every chunk computes the late values from the keys so far, and stores them over those of the chunk before.
  bool can_repeat(NodeId id) const {
    const Node& node = graph_[id];
    if (node.is<loop::Workspace>() || !node.control_inputs.empty() || loop::initial_of(node)) return false;
    if (node.is<loop::Store>() && !loop::is_plain_store(node)) return false;
    if (node.is<loop::Index>() && late_[id]) return false;
    if (node.is<loop::Contraction>() && !sums_keys(id) && !is_keyed({id, 0})) return false;
    return !is_weight({id, 0}) || node.is<loop::Compute>();
  }

  Edge carry(loop::Rewrite& at, const std::function<Edge(Edge)>& next) {
    return pieces_.loop->carry(at.graph, at.node.dtype, loop::in_order(varying_[at.id], order_), next);
  }

  /// What a part gave for this node, as the group that combines the parts reads it.
  Edge hand_over(loop::Rewrite& at, Edge part) const {
    const auto axes = loop::in_order(varying_[at.id], order_);
    const auto [offset, count] = dense_layout(at.graph, axes);
    const DType dtype = at.node.dtype;
    const loop::Workspace workspace{unused_buffer_id(at.graph), count};
    at.graph.add(workspace, dtype, {at.graph.add(loop::Store{offset, axes}, dtype, {part})});
    return at.graph.add(loop::Load{offset, {}}, dtype, {at.graph.add(workspace, dtype)});
  }

  /// A reduction that does not wait for another.
  Edge fold(loop::Rewrite& at) {
    const Formulas f(at.graph, at.node.dtype);
    const Reduction kind = at.node.is<loop::Reduce>() ? at.node.as<loop::Reduce>()->kind : Reduction::Sum;
    const ScalarOp combiner = loop::combiner_of(kind);
    Edge earlier;
    const Edge part = at.graph.add(at.node);
    const auto with_earlier_chunks = [&](Edge before) {
      const Edge identity = at.graph.add(loop::ScalarValue{reduction_identity(combiner, at.node.dtype)}, at.node.dtype);
      earlier = f.select(pieces_.loop->is_first(at.graph), identity, before);
      return f.apply(combiner, earlier, part);
    };
    const bool is_split = pieces_.parts != loop::kNoAxis;
    if (pieces_.loop == nullptr) earlier = is_split ? hand_over(at, part) : part;
    Edge total = part;
    if (!pieces_.is_whole())
      total = is_split ? f.reduce(kind, earlier, {pieces_.parts}) : carry(at, with_earlier_chunks);
    if (at.id == peak_) {
      // While all scores are hidden, their weights are 0.
      const auto shift_for = [&](Edge peak) {
        return f.select(f.equal(peak, f.literal(-HUGE_VAL)), f.literal(0), peak);
      };
      shift_ = shift_for(is_split ? part : total);
      shrink_ = f.apply(ScalarOp::Exp, f.subtract(earlier, shift_for(total)));
      headroom_ = power_of_two_above(at.graph, pieces_.extent, at.node.dtype);
      share_ = f.apply(ScalarOp::Div, f.literal(1), headroom_);
    }
    return total;
  }

  Edge sum_weights(loop::Rewrite& at) {
    const Node& node = graph_[at.id];
    const auto late = filtered(iota_range(0, count_of(node.inputs)), [&](int k) { return is_late(node.inputs[k]); });
    const bool is_sum = node.is<loop::Contraction>() || reduces_by(node, Reduction::Sum);
    const auto factors =
        is_sum && late.size() == 1 && node.reduced_axes().size() == 1 ? factor(node.inputs[late[0]], at) : std::nullopt;
    factors_ = factors.has_value();
    if (!factors) return at.graph.add(at.node);
    multiplies_weights_ = multiplies_weights_ || node.is<loop::Contraction>();
    const Formulas f(at.graph, node.dtype);
    at.node.inputs[late[0]] = factors->term;
    const Edge part = at.graph.add(at.node);
    const auto joined_pieces = [&] {
      return pieces_.loop == nullptr
                 ? f.reduce(Reduction::Sum, f.multiply(hand_over(at, part), shrink_), {pieces_.parts})
                 : carry(at, [&](Edge before) { return f.add(f.multiply(before, shrink_), part); });
    };
    const Edge sum = factors->finish(pieces_.is_whole() ? part : joined_pieces());
    // Without keys there is nothing to divide by the total.
    const Edge has_keys = f.holds({pieces_.extent - 1});
    return f.select(has_keys, f.multiply(sum, headroom_), f.literal(0));
  }

  std::optional<Factors> factor(Edge weight, loop::Rewrite& at) const {
    const Node& node = graph_[weight];
    if (!is_weight(weight)) return std::nullopt;
    if (computes(node, ScalarOp::Exp)) return factor_exponential(graph_[node.inputs[0]], at);
    if (computes(node, ScalarOp::Select)) return factor_choice(weight, at);
    const bool divides = computes(node, ScalarOp::Div);
    if (!divides && !computes(node, ScalarOp::Mul)) return std::nullopt;
    const int side = divides || is_weight(node.inputs[0]) ? 0 : 1;
    const Edge other = node.inputs[1 - side];
    auto inner = is_weight(other) ? std::nullopt : factor(node.inputs[side], at);
    if (!inner) return std::nullopt;
    const auto scale = [f = Formulas(at.graph, node.dtype), op = node.as<loop::Compute>()->op, by = at[other]](Edge x) {
      return f.apply(op, x, by);
    };
    if (is_keyed(other)) return Factors{scale(inner->term), inner->finish, false};
    if (!keeps_axes(weight, node.inputs[side])) return std::nullopt;
    inner->finish = [scale, first = inner->finish](Edge x) { return scale(first(x)); };
    return inner;
  }

  /// An operand that lost an axis would no longer be the side of its product that the scheduler took it for.
  bool keeps_axes(Edge outer, Edge inner) const { return varying_[outer.node] == varying_[inner.node]; }

  /// exp(score - t) = exp(score - largest) * exp(largest - t)
  std::optional<Factors> factor_exponential(const Node& exponent, loop::Rewrite& at) const {
    if (!computes(exponent, ScalarOp::Sub) || exponent.inputs[0] != graph_[peak_].inputs[0] || at.id < peak_ ||
        is_keyed(exponent.inputs[1]) || varying_[exponent.inputs[1].node] != varying_[peak_]) {
      return std::nullopt;
    }
    const Formulas f(at.graph, exponent.dtype);
    const Edge gap = f.subtract(at[{peak_, 0}], at[exponent.inputs[1]]);
    // From the largest score itself the gap is 0, or NaN where that is not finite.
    const Edge rest = exponent.inputs[1].node == peak_ ? f.add(gap, f.literal(1)) : f.apply(ScalarOp::Exp, gap);
    const Edge power = f.apply(ScalarOp::Exp, f.subtract(at[exponent.inputs[0]], shift_));
    return Factors{f.multiply(power, share_), [f, rest](Edge x) { return f.multiply(x, rest); }};
  }

  /// Zeros in place of all weights of a query: under a condition on the query, or where they are NaN, which is how
  /// PyTorch exports attention.
  std::optional<Factors> factor_choice(Edge weight, loop::Rewrite& at) const {
    const Node& node = graph_[weight];
    const auto* zero = graph_[node.inputs[1]].as<loop::ScalarValue>();
    auto inner = zero != nullptr && zero->value == 0 && keeps_axes(weight, node.inputs[2]) ? factor(node.inputs[2], at)
                                                                                           : std::nullopt;
    if (!inner) return std::nullopt;
    const Formulas f(at.graph, node.dtype);
    Edge hides = at[node.inputs[0]];
    if (is_keyed(node.inputs[0])) {
      const Node& test = graph_[node.inputs[0]];
      const bool finds_nan = computes(test, ScalarOp::Not) && computes(graph_[test.inputs[0]], ScalarOp::Equal) &&
                             graph_[test.inputs[0]].inputs == std::vector{node.inputs[2], node.inputs[2]};
      if (!finds_nan || !inner->is_exponential) return std::nullopt;
      // One NaN among the scores reaches the largest, and through it every weight.
      const Edge heaviest = inner->finish(f.literal(1));
      hides = f.negation(f.equal(heaviest, heaviest));
    }
    inner->finish = [f, hides, first = inner->finish](Edge x) { return f.select(hides, f.literal(0), first(x)); };
    return inner;
  }

  const Graph& graph_;
  NodeId peak_;
  AxisId keys_;
  KeyPieces pieces_;
  loop::Varying varying_;
  std::vector<AxisId> order_;
  std::vector<bool> late_;
  Edge shift_;   // what is subtracted from the scores of this chunk
  Edge shrink_;  // what the sums of the earlier chunks, or of each part, are multiplied by
  /// Terms are scaled down by a power of two above the number of keys, so that no sum outgrows its largest value.
  Edge headroom_;
  Edge share_;
  bool factors_ = true;
  bool multiplies_weights_ = false;
};

}  // namespace

std::optional<NodeId> find_peak(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (reduces_by(node, Reduction::Max) && is_float(node.dtype) && node.reduced_axes().size() == 1 &&
        any_of(loop::cone_of(graph, id), [&](NodeId source) { return graph[source].is<loop::Contraction>(); })) {
      return id;
    }
  }
  return std::nullopt;
}

std::optional<Graph> split_softmax(const Graph& graph) {
  const auto peak = find_peak(graph);
  if (!peak) return std::nullopt;
  const AxisId keys = graph[*peak].reduced_axes().front();
  Graph split = graph;
  const AxisId parts = loop::tile_axis(split, keys, split.create_size("key_share", {1, sym::kSizeRange.high})).first;
  for (Node& node : split.nodes) {
    if (auto* reduce = node.as<loop::Reduce>()) std::erase(reduce->over, parts);
    if (auto* product = node.as<loop::Contraction>()) std::erase(product->over, parts);
  }
  return OnlineRewriter(split, *peak, {.extent = graph.axis(keys).size, .parts = parts}).run();
}

std::optional<Graph> divide_last(const Graph& graph) {
  const auto peak = find_peak(graph);
  if (!peak) return std::nullopt;
  return OnlineRewriter(graph, *peak, {graph.axis(graph[*peak].reduced_axes().front()).size}).run();
}

Graph make_softmax_online(const Graph& graph, SoftmaxChunk chunk, std::optional<ChunkLoop>& chunk_loop) {
  const auto peak = find_peak(graph);
  if (!peak) return graph;
  const AxisId keys = graph[*peak].reduced_axes().front();
  if (graph.axis(keys).size.range().high <= chunk.keys) return graph;
  const sym::Expr queries =
      sym::product(mapped(loop::varying_axes(graph)[*peak], [&](AxisId axis) { return graph.axis(axis).size; }));

  Graph chunked = graph;
  ChunkLoop over_keys(chunked, keys, sym::max(sym::floor_div(chunk.scores, sym::max(queries, 1)), chunk.keys),
                      kGranule);
  auto online = OnlineRewriter(chunked, *peak, {over_keys.extent(), &over_keys}).run();
  if (!online) return graph;
  chunk_loop = std::move(over_keys);
  return *std::move(online);
}

}  // namespace symfuse::schedule
