#include "schedule/gpu/attention.h"

#include <cmath>
#include <utility>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "schedule/groups.h"
#include "schedule/online_softmax.h"
#include "schedule/strides.h"
#include "schedule/workspace.h"

namespace symfuse::schedule::gpu {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;

class AttentionMatcher {
 public:
  AttentionMatcher(const Graph& graph, NodeId peak)
      : graph_(graph),
        varying_(loop::varying_axes(graph)),
        peak_(peak),
        keys_(graph[peak].reduced_axes().front()),
        outer_(varying_[peak]) {}

  /// Whether the kernel's own walk over the keys computes the node.
  bool is_walked(NodeId id) const {
    const Node& node = graph_[id];
    return node.dtype == graph_[peak_].dtype && node.reduced_axes() == std::vector{keys_} &&
           (node.is<loop::Contraction>() || varying_[id] == outer_);
  }

  std::optional<Attention> match() {
    if (outer_ != loop::common_axes(graph_, varying_) || loop::has_ordered_store(graph_)) return std::nullopt;
    result_ = {.keys = keys_, .rows = filtered(outer_, [&](AxisId axis) {
                                return graph_.axis(axis).kind != loop::Axis::Kind::Outer;
                              })};
    result_.online = find_online();
    std::vector<int> passes_before(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const Edge input : graph_[id].inputs)
        passes_before[id] = std::max(passes_before[id], passes_before[input.node]);
      if (is_walked(id)) {
        const int pass = result_.online ? 0 : passes_before[id]++;
        result_.passes.resize(std::max(count_of(result_.passes), pass + 1));
        if (!add_walked(id, result_.passes[pass])) return std::nullopt;
      } else if (graph_[id].is<loop::Contraction>() ? !add_scores(id)
                                                    : graph_[id].is<loop::Reduce>() && has_scores(id)) {
        return std::nullopt;
      }
    }
    const auto fits_tiles = [&](NodeId id) {
      const size_t missing = without(result_.columns, varying_[id]).size();
      return !graph_[id].is<loop::Store>() || (!is_keyed(id) && (missing == 0 || missing == result_.columns.size()));
    };
    if (!has_values_ || result_.scores.empty() || !all_of(iota_range(0, graph_.size()), fits_tiles))
      return std::nullopt;
    return std::move(result_);
  }

 private:
  /// How a value depends on the keys as a whole.
  enum class Dependence : uint8_t { None, Exponent, Multiple, Other };

  bool is_keyed(NodeId id) const { return contains(varying_[id], keys_); }
  bool computes(NodeId id, ScalarOp op) const { return graph_[id].operation == loop::Operation(loop::Compute{op}); }
  NodeId input(NodeId id, int k) const { return graph_[id].inputs[k].node; }
  bool has_scores(NodeId id) const {
    return any_of(loop::cone_of(graph_, id), [&](NodeId source) { return graph_[source].is<loop::Contraction>(); });
  }
  bool is_elementwise(NodeId id) const {
    return all_of(loop::cone_of(graph_, id), [&](NodeId source) { return graph_[source].reduced_axes().empty(); });
  }

  bool add_scores(NodeId id) {
    const int queries = is_keyed(input(id, 0)) ? 1 : 0;
    const Attention::Product product{id, input(id, queries), input(id, 1 - queries)};
    result_.scores.push_back(product);
    result_.rows = without(result_.rows, varying_[product.of_columns]);
    return graph_[id].dtype == graph_[peak_].dtype && without(varying_[id], outer_) == std::vector{keys_} &&
           !is_keyed(product.of_rows) && is_elementwise(product.of_rows) && is_elementwise(product.of_columns);
  }

  bool add_walked(NodeId id, Attention::Pass& pass) {
    if (graph_[id].is<loop::Reduce>()) {
      pass.totals.push_back(id);
      return true;
    }
    const int weights = is_elementwise(input(id, 0)) ? 1 : 0;
    const Attention::Product product{id, input(id, weights), input(id, 1 - weights)};
    pass.products.push_back(product);
    result_.rows = without(result_.rows, varying_[product.of_columns]);
    const auto columns = without(varying_[id], outer_);
    if (!std::exchange(has_values_, true)) result_.columns = columns;
    return columns == result_.columns && without(varying_[product.of_rows], outer_) == std::vector{keys_} &&
           is_elementwise(product.of_columns);
  }

  /// The largest score, or 0 while all are hidden, as `divide_last` writes it.
  bool is_shift(NodeId id) const {
    const auto is_literal = [&](NodeId node, double value) {
      return graph_[node].operation == loop::Operation(loop::ScalarValue{scalar_from_double(value, graph_[id].dtype)});
    };
    if (!computes(id, ScalarOp::Select) || input(id, 2) != peak_ || !is_literal(input(id, 1), 0)) return false;
    const NodeId test = input(id, 0);
    return computes(test, ScalarOp::Equal) && input(test, 0) == peak_ && is_literal(input(test, 1), -HUGE_VAL);
  }

  std::optional<Attention::Online> find_online() const {
    using enum Dependence;
    const auto shifts = filtered(iota_range(0, graph_.size()), [&](NodeId id) { return is_shift(id); });
    if (shifts.empty()) return std::nullopt;
    Attention::Online online{.peak = peak_, .shift = shifts.front()};
    std::vector<Dependence> of_node(graph_.size(), Other);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const auto inputs = mapped(graph_[id].inputs, [&](Edge edge) { return of_node[edge.node]; });
      const bool is_free = all_of(inputs, [](Dependence each) { return each == None; });
      const bool scales = inputs == std::vector{Multiple, None} || inputs == std::vector{None, Multiple};
      if (is_walked(id)) {
        const auto* reduce = graph_[id].as<loop::Reduce>();
        const bool shrinks = reduce != nullptr ? reduce->kind == loop::Reduction::Sum && inputs[0] == Multiple : scales;
        if (!is_free && !shrinks) return std::nullopt;
        if (shrinks) online.shrinking.push_back(id);
      } else if (is_free) {
        of_node[id] = None;
      } else if (computes(id, ScalarOp::Sub) && inputs[0] == None && input(id, 1) == online.shift) {
        of_node[id] = Exponent;
      } else if ((computes(id, ScalarOp::Exp) && inputs[0] == Exponent) || (computes(id, ScalarOp::Mul) && scales) ||
                 (computes(id, ScalarOp::Div) && scales && inputs[1] == None)) {
        of_node[id] = Multiple;
      }
    }
    for (const auto& [id, bound] : find_key_bounds(graph_, varying_, keys_)) {
      if (without(varying_[id], outer_) == std::vector{keys_}) online.bounds.push_back(bound);
    }
    return online;
  }

  const Graph& graph_;
  const loop::Varying varying_;
  const NodeId peak_;
  const AxisId keys_;
  const std::vector<AxisId> outer_;
  Attention result_;
  bool has_values_ = false;
};

/// Cuts before whatever needs a further reduction of attention's results, so that attention is computed once.
Graph cut_after_attention(const Graph& graph, const AttentionMatcher& matcher) {
  enum class Place : uint8_t { Before, Inside, After };
  std::vector<Place> places(graph.size());
  std::vector<Cut> cuts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) places[id] = std::max(places[id], places[input.node]);
    if (matcher.is_walked(id)) {
      places[id] = std::max(places[id], Place::Inside);
    } else if (places[id] == Place::Inside && !graph[id].reduced_axes().empty()) {
      places[id] = Place::After;
    }
    for (const Edge input : graph[id].inputs) {
      if (places[id] == Place::After && places[input.node] == Place::Inside && !graph[id].is_array())
        cuts.push_back({input, id});
    }
  }
  return cut_edges(graph, cuts);
}

}  // namespace

bool combines_parts(const Graph& graph, const Node& reduction) {
  return all_of(reduction.reduced_axes(),
                [&](AxisId axis) { return graph.axis(axis).kind == loop::Axis::Kind::Outer; });
}

Graph isolate_attention(const Graph& graph) {
  const auto peak = find_peak(graph);
  if (!peak) return graph;
  const Graph cut = cut_after_attention(graph, AttentionMatcher(graph, *peak));
  const auto moved_peak = find_peak(cut);
  if (!moved_peak) return graph;
  const AttentionMatcher matcher(cut, *moved_peak);
  return cut_at_reductions_but(cut, [&](NodeId id) { return matcher.is_walked(id) || combines_parts(cut, cut[id]); });
}

std::optional<Attention> match_attention(const Graph& part) {
  const auto peak = find_peak(part);
  return peak ? AttentionMatcher(part, *peak).match() : std::nullopt;
}

}  // namespace symfuse::schedule::gpu
