// How a hint graph is cut into launches, and which forms each of them gets.
#include "schedule/gpu/schedule.h"

#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/rewrite.h"
#include "schedule/groups.h"
#include "schedule/partition.h"
#include "schedule/prepare.h"
#include "schedule/workspace.h"

namespace symfuse::schedule::gpu {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;
using Varying = std::vector<std::vector<AxisId>>;

bool reduces(const Node& node) { return node.is<loop::Reduce, loop::Contraction>(); }
bool multiplies(const Node& node) { return node.is<loop::Contraction>(); }

/// A contraction without rows or without columns reads nothing twice, so tiles would gain it nothing.
Graph lower_thin_products(const Graph& graph) {
  const Varying varying = loop::varying_axes(graph);
  Graph result = loop::empty_like(graph);
  loop::Copier copier(graph, result);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = copier.relinked(id);
    const auto is_flat = [&](int operand) { return loop::own_axes(graph[id], operand, varying).empty(); };
    if (multiplies(node) && (is_flat(0) || is_flat(1))) {
      node.operation = loop::Reduce{loop::Reduction::Sum, graph[id].reduced_axes()};
      node.inputs = {result.add(loop::Compute{ScalarOp::Mul}, node.dtype, node.inputs)};
    }
    copier.replace(id, result.add(std::move(node)));
  }
  copier.finish();
  return result;
}

/// An operand is computed again for each tile, so one that comes from a reduction is stored first.
Graph cut_before_products(const Graph& graph) {
  std::vector<bool> reduced(graph.size());
  std::vector<Cut> cuts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    reduced[id] = reduces(graph[id]);
    for (const Edge input : graph[id].inputs) {
      if (!reduced[input.node]) continue;
      reduced[id] = true;
      if (multiplies(graph[id])) cuts.push_back({input, id});
    }
  }
  return cut_edges(graph, cuts);
}

/// A product keeps what follows it only if that is an epilogue: elementwise, and along the same axes.
Graph cut_after_products(const Graph& graph) {
  const Varying varying = loop::varying_axes(graph);
  std::vector<bool> leaves_tile(graph.size());
  std::vector<Cut> cuts;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (graph[id].is_array()) continue;
    for (const Edge input : graph[id].inputs) {
      if (leaves_tile[id] || reduces(graph[id]) || varying[id] != varying[input.node]) leaves_tile[input.node] = true;
    }
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) {
      if (multiplies(graph[input]) && leaves_tile[input.node]) cuts.push_back({input, id});
    }
  }
  return cut_edges(graph, cuts);
}

/// Whether each reduction has one result for each position, so that no thread has to compute one again.
bool is_regular(const Graph& part) {
  const Varying varying = loop::varying_axes(part);
  const auto outer = loop::common_axes(part, varying);
  return all_of(iota_range(0, part.size()), [&](NodeId id) { return !reduces(part[id]) || varying[id] == outer; });
}

/// One graph for each shape that is stored, with copies of what they have in common.
std::vector<Graph> split_by_stores(const Graph& part) {
  const Varying varying = loop::varying_axes(part);
  Varying shapes;
  for (NodeId id = 0; id < part.size(); ++id) {
    if (part[id].is<loop::Store>()) add_unique(shapes, varying[id]);
  }
  return mapped(shapes, [&](const std::vector<AxisId>& shape) {
    Graph kept = part;
    for (Node& node : kept.nodes) {
      if (node.is_array()) std::erase_if(node.inputs, [&](Edge store) { return varying[store.node] != shape; });
    }
    return loop::deduplicate(kept);
  });
}

std::vector<Graph> regular_parts(const Graph& graph) {
  std::vector<Graph> parts = partition(graph);
  if (all_of(parts, is_regular)) return parts;
  parts.clear();
  for (const Graph& part : partition(cut_at_reductions(graph))) {
    append(parts, is_regular(part) ? std::vector{part} : split_by_stores(part));
  }
  return parts;
}

class FormChooser {
 public:
  explicit FormChooser(Group& group)
      : group_(group), graph_(group.graph), varying_(loop::varying_axes(graph_)), order_(loop::order_axes(graph_)) {}

  void run() {
    common_ = loop::common_axes(graph_, varying_);
    group_.outer = loop::in_order(common_, order_);
    find_inner_loops();
    group_.forms = {Form::Lane};
    const bool is_box =
        !any_of(group_.outer, [&](AxisId a) { return graph_.axis(a).size.uses(sym::SymbolKind::Axis); });
    if (!group_.inner.empty() || any_of(graph_.nodes, reduces)) {
      group_.forms.push_back(Form::Team);
      if (is_box) find_products();
    } else if (is_box && !group_.outer.empty()) {
      add_vector_form();
      find_transposed_loads();
    }
    group_.batch =
        filtered(group_.outer, [&](AxisId a) { return !contains(group_.rows, a) && !contains(group_.columns, a); });
    if (graph_.sizes.empty()) group_.forms = {plan_launch(group_, {}).form};
  }

 private:
  void find_inner_loops() {
    std::vector<AxisId> all = common_;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const auto axes = graph_[id].is<loop::Store>()
                            ? filtered(varying_[id], [&](AxisId axis) { return !contains(common_, axis); })
                            : graph_[id].reduced_axes();
      if (!axes.empty()) add_unique(group_.inner, axes);
      append(all, axes);
    }
    group_.inner_is_dense = !all.empty() && !contains(common_, loop::in_order(all, order_).back());
  }

  void add_vector_form() {
    const auto length = graph_.axis(group_.outer.back()).size.constant();
    if (!length) {
      group_.forms.push_back(Form::Vector);
    } else if (*length % kVector == 0) {
      group_.forms = {Form::Vector};
    }
  }

  void find_transposed_loads() {
    constexpr int kMostStaged = 4;
    const AxisId column = group_.outer.back();
    for (NodeId id = 0; id < graph_.size() && count_of(group_.staged) < kMostStaged; ++id) {
      const auto* load = graph_[id].as<loop::Load>();
      if (load == nullptr || !contains(varying_[id], column)) continue;
      const auto is_dense_along = [&](AxisId axis) {
        return sym::coefficient_of(load->offset, {sym::SymbolKind::Axis, axis}) == Expr(1);
      };
      const auto rows = filtered(varying_[id], is_dense_along);
      if (rows.size() != 1 || rows.front() == column || (!group_.rows.empty() && rows != group_.rows)) continue;
      group_.rows = rows;
      group_.columns = {column};
      group_.staged.push_back(id);
    }
    if (!group_.staged.empty()) group_.forms.push_back(Form::Transpose);
  }

  void find_products() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!multiplies(graph_[id]) || varying_[id] != common_) continue;
      auto rows = loop::in_order(loop::own_axes(graph_[id], 0, varying_), order_);
      auto columns = loop::in_order(loop::own_axes(graph_[id], 1, varying_), order_);
      if (rows.empty() || columns.empty()) continue;
      // Neighbouring threads take neighbouring columns, and should store side by side.
      if (index_of(order_, rows.back()) > index_of(order_, columns.back())) std::swap(rows, columns);
      if (group_.staged.empty()) {
        group_.rows = rows;
        group_.columns = columns;
      } else if (rows != group_.rows || columns != group_.columns ||
                 graph_[id].dtype != graph_[group_.staged[0]].dtype) {
        continue;
      }
      group_.staged.push_back(id);
    }
    if (!group_.staged.empty()) group_.forms.push_back(Form::Product);
  }

  Group& group_;
  const Graph& graph_;
  Varying varying_;
  std::vector<AxisId> order_;
  std::vector<AxisId> common_;
};

Case make_case(const Graph& graph, std::vector<Chunking> chunkings) {
  Case result{std::move(chunkings)};
  WorkspaceList workspaces;
  for (Graph& part : regular_parts(graph)) {
    schedule::Group whole = extract_group(std::move(part), workspaces, workspaces);
    FormChooser(result.groups.emplace_back(Group{std::move(whole.hint), whole.inputs, whole.outputs, whole.sizes}))
        .run();
  }
  result.workspace_registers = result.workspace_sizes.add(workspaces.bytes);
  return result;
}

}  // namespace

Schedule make_schedule(const Graph& hint) {
  const Graph graph = cut_after_products(cut_before_products(lower_thin_products(prepare(hint))));
  Schedule schedule{{make_case(graph, {})}};
  const auto axes = any_of(graph.nodes, multiplies) ? std::vector<AxisId>() : long_reduced_axes(graph);
  if (!axes.empty()) {
    std::vector<Chunking> chunkings;
    const Graph chunked = cut_at_reductions(reduce_by_chunks(graph, axes, chunkings));
    schedule.cases.push_back(make_case(chunked, std::move(chunkings)));
  }
  return schedule;
}

}  // namespace symfuse::schedule::gpu
